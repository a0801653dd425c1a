"""`python -m gpuboost.xgboost script.py`: run a program with the emulation in place of XGBoost."""

import argparse
import builtins
import os
import pkgutil
import runpy
import sys
import types
from importlib.machinery import SourceFileLoader

from gpuboost.xgboost import install


def main() -> None:
    """Run the script or module that the command line names, as Python itself would."""
    parser = argparse.ArgumentParser(
        prog="python -m gpuboost.xgboost",
        usage="%(prog)s [-h] (script | -m module) [argument ...]",
        description="Run a Python program in which `import xgboost` gives gpuboost's emulation.",
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module, as `python -m` does")
    parser.add_argument("program", metavar="script", help="the program; the arguments after it are its own")
    n_own = 2 if sys.argv[1:2] == ["-m"] else 1  # argparse would take a `--` out of the program's arguments
    options = parser.parse_args(sys.argv[1 : 1 + n_own])
    if not options.is_module and not os.path.exists(options.program):
        parser.error(f"can't open file {options.program!r}: there is no such file")

    sys.argv[:] = sys.argv[n_own:]
    install()
    if options.is_module:
        runpy.run_module(options.program, run_name="__main__", alter_sys=True)
    elif pkgutil.get_importer(options.program) is not None:  # a folder or zip file with a __main__.py
        runpy.run_path(options.program, run_name="__main__")
    else:
        _run_script(os.path.abspath(options.program))


def _run_script(path: str) -> None:
    """Run a file as `__main__`. Unlike `runpy`, this keeps the module for exit handlers, with an absolute path."""
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    loader = SourceFileLoader("__main__", path)
    module = types.ModuleType("__main__")
    vars(module).update(__file__=path, __loader__=loader, __builtins__=builtins)
    sys.modules["__main__"] = module
    exec(loader.source_to_code(loader.get_data(path), path), vars(module))


if __name__ == "__main__":
    main()
