"""Times a new process that imports gpuboost, fits a small table and predicts it, with cold caches and then warm."""

import argparse
import os
import subprocess
import sys
import tempfile

from bench.clock import timed, wall_clock

PROGRAM = """
import numpy as np
from gpuboost import GPUBoostClassifier
X = np.random.default_rng(0).normal(size=(2000, 10))
GPUBoostClassifier(device={device!r}, {params}).fit(X, X[:, 0] * X[:, 1] > 0).predict(X)
"""
CACHES = "NUMBA_CACHE_DIR", "GPUBOOST_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH"
OTHER_PARAMS = "n_estimators=70, max_depth=9, max_leaves=20, subsample=0.5, colsample_bytree=0.5, min_samples_leaf=3"
RUNS = {"Cold": "", "Warm": "", "Warm, other parameters": OTHER_PARAMS}


def run_program(program: str, environment: dict[str, str]) -> str:
    """Run Python code in a new process, and return what it wrote to stderr."""
    command = [sys.executable, "-c", program]
    return subprocess.run(command, env=environment, check=True, stderr=subprocess.PIPE, text=True).stderr


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.startup", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    device = parser.parse_args().device
    print("| Caches | Seconds | Says it compiles |\n| --- | ---: | --- |")
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | dict.fromkeys(CACHES, folder)
        for name, params in RUNS.items():
            message, seconds = timed(wall_clock, run_program, PROGRAM.format(device=device, params=params), environment)
            print(f"| {name} | {seconds:.1f} | {'yes' if 'compiling' in message else 'no'} |")


if __name__ == "__main__":
    main()
