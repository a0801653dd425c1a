"""Draw a model with matplotlib. `import gpuboost` does not load this package.

Each function draws on `ax`, or on a new figure, and returns the Axes. `report` puts the same pictures on one HTML page,
with `sections` and `page`. `arguments`, `canvas`, `samples` and `text` hold what the pictures share.
"""

from gpuboost.plot.curves import learning_curves
from gpuboost.plot.dependence import partial_dependence
from gpuboost.plot.diagnoses import diagnosis
from gpuboost.plot.features import importance, shap_summary
from gpuboost.plot.trees import tree

__all__ = ["diagnosis", "importance", "learning_curves", "partial_dependence", "shap_summary", "tree"]
