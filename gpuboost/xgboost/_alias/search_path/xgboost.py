"""What `import xgboost` finds in a worker process, which inherits its parent's `sys.path` but not its modules."""

import sys

from gpuboost.xgboost import install

if __name__ == "xgboost":
    del sys.modules[__name__]
    install()  # an import returns whatever is in `sys.modules` when it ends
