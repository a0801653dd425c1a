"""Times a new process: one that fits a small table, and one that loads a model and answers its first row."""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile

import gpuboost
from bench.clock import timed, wall_clock
from bench.prediction.engines import TRAINING_ROWS, fit, make_rows

PROGRAM = """
import numpy as np
from gpuboost import GPUBoostClassifier
X = np.random.default_rng(0).normal(size=(2000, 10))
GPUBoostClassifier(device={device!r}, {params}).fit(X, X[:, 0] * X[:, 1] > 0).predict(X)
"""
CACHES = "NUMBA_CACHE_DIR", "GPUBOOST_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH"
OTHER_PARAMS = "n_estimators=70, max_depth=9, max_leaves=20, subsample=0.5, colsample_bytree=0.5, min_samples_leaf=3"
RUNS = {"Cold": "", "Warm": "", "Warm, other parameters": OTHER_PARAMS}

SERVERS = {
    "NumPy alone": "",
    "gpuboost, binary": "import gpuboost; gpuboost.Booster.load('{path}.gpuboost').predict(row)",
    "gpuboost, JSON": "import gpuboost; gpuboost.Booster.load('{path}.json').predict(row)",
    "xgboost.Booster": "import xgboost; xgboost.Booster(model_file='{path}.ubj').inplace_predict(row)",
    "XGBRegressor": "import xgboost; it = xgboost.XGBRegressor(); it.load_model('{path}.ubj'); it.predict(row)",
}
MODELS = (100, 6), (2000, 6), (2000, 10)  # trees and depth
N_STARTS = 7


def run_program(program: str, environment: dict[str, str]) -> str:
    """Run Python code in a new process, and return what it wrote to stderr."""
    command = [sys.executable, "-c", program]
    return subprocess.run(command, env=environment, check=True, stderr=subprocess.PIPE, text=True).stderr


def report_fits(device: str) -> None:
    print("| Caches | Seconds | Says it compiles |\n| --- | ---: | --- |")
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | dict.fromkeys(CACHES, folder)
        for name, params in RUNS.items():
            message, seconds = timed(wall_clock, run_program, PROGRAM.format(device=device, params=params), environment)
            print(f"| {name} | {seconds:.1f} | {'yes' if 'compiling' in message else 'no'} |")


def report_first_answers() -> None:
    """Print the seconds from a process's start to its end, for one row. No kernel is cached, and none can be."""
    compileall.compile_dir(gpuboost.__path__[0], quiet=1)  # as pip does when it installs
    X, y = make_rows(TRAINING_ROWS)
    print(f"\n| Trees | Depth | {' | '.join(SERVERS)} |\n|{' ---: |' * (2 + len(SERVERS))}")
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | dict.fromkeys(CACHES, os.devnull)
        start = f"import numpy; row = numpy.zeros((1, {X.shape[1]}))\n"
        programs = [start + program.format(path=f"{folder}/model") for program in SERVERS.values()]
        for n_trees, depth in MODELS:
            model = fit(X, y, n_trees, depth)
            model.save_model(f"{folder}/model.gpuboost")
            model.save_model(f"{folder}/model.json")
            model.save_xgboost(f"{folder}/model.ubj")
            passes = [
                [timed(wall_clock, run_program, program, environment)[1] for program in programs]
                for _ in range(N_STARTS)
            ]
            best = [f"{min(seconds):.2f}" for seconds in zip(*passes, strict=True)]
            print(f"| {n_trees:,} | {depth} | {' | '.join(best)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.startup", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--parts", nargs="+", choices=["fit", "answer"], help="by default, both on a CPU")
    arguments = parser.parse_args()
    parts = arguments.parts or (["fit"] if arguments.device == "cuda" else ["fit", "answer"])
    if "fit" in parts:
        report_fits(arguments.device)
    if "answer" in parts:
        report_first_answers()


if __name__ == "__main__":
    main()
