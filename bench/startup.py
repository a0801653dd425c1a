"""Times new processes: a first fit beside XGBoost's, each feature's first use, and a model's first answer."""

import argparse
import compileall
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile

import numpy as np

import gpuboost
from bench.clock import timed, wall_clock
from bench.prediction.engines import TRAINING_ROWS, fit, make_rows

TABLE = """
import numpy as np
X = np.random.default_rng(0).normal(size=(2000, 10))
y = X[:, 0] * X[:, 1]
"""
FIT = "from gpuboost import GPUBoostClassifier as Model; Model(device={device!r}, {params}).fit(X, y > 0).predict(X)"
PEER_FIT = "from xgboost import XGBClassifier as Model; Model(device={device!r}).fit(X, y > 0).predict(X)"
CACHES = "NUMBA_CACHE_DIR", "GPUBOOST_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH", "XDG_CACHE_HOME"
OTHER_PARAMS = "n_estimators=70, max_depth=9, max_leaves=20, subsample=0.5, colsample_bytree=0.5, min_samples_leaf=3"
N_FITS = 3

# A feature is used twice in a process, and the difference is what its first use spends on compiling.
FIRST_USE = """
import sys, time, scipy.sparse, gpuboost as gb
classes, few = np.digitize(y, [-1, 0, 1]), dict(device={device!r}, n_estimators=20)
model = gb.GPUBoostRegressor(**few).fit(X, y).booster_
times = []
for _ in range(2):
    start = np.array([time.perf_counter(), time.process_time()])
    {use}
    times.append([time.perf_counter(), time.process_time()] - start)
print(*times[0] - times[1], file=sys.stderr)
"""
FEATURES = {
    "float32 rows": "gb.GPUBoostRegressor(**few).fit(X.astype('f4'), y).predict(X.astype('f4'))",
    "Ranking": "gb.GPUBoostRanker(**few).fit(X, classes, qid=np.arange(2000) // 20).predict(X)",
    "Classes": "gb.GPUBoostClassifier(**few).fit(X, classes).predict(X)",
    "Vector leaves": "gb.GPUBoostClassifier(**few, multi_strategy='multi_output_tree').fit(X, classes).predict(X)",
    "Categories": "gb.GPUBoostRegressor(**few, categorical_features=[0]).fit(np.rint(X * X), y).predict(X * 0)",
    "Sparse rows": "S = scipy.sparse.csr_array(X * (X > 2)); gb.GPUBoostRegressor(**few).fit(S, y).predict(S)",
    "Quantiles": "gb.GPUBoostRegressor(**few, objective='reg:quantileerror', quantile_alpha=[0.1, 0.9]).fit(X, y)",
    "SHAP values": "model.shap_values(X)",
    "Diagnosis": "model.diagnose(X, y)",
    "Compression": "model.compress(X, y)",
    "Tree lasso": "gb.TreeLassoRegressor(alpha=20, device=few['device']).fit(X[:300, :3], y[:300])",
    "`warm_up`": "model.warm_up()",
    "XGBoost's interface": "import gpuboost.xgboost as xgb; xgb.XGBClassifier(**few).fit(X, y > 0).predict(X)",
}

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


def with_caches_in(folder: str) -> dict[str, str]:
    return os.environ | dict.fromkeys(CACHES, folder)


def time_program(program: str, environment: dict[str, str]) -> tuple[float, float]:
    """Return the seconds that a new process takes, by the clock and in CPU time."""
    before = os.times()
    seconds = timed(wall_clock, run_program, program, environment)[1]
    after = os.times()
    return seconds, after.children_user + after.children_system - before.children_user - before.children_system


def report_fits(device: str) -> None:
    """Print the best times of a process that imports a library, fits a small table and predicts it."""
    untuned = FIT.format(device=device, params="")
    programs = {
        "XGBoost": PEER_FIT.format(device=device),
        "gpuboost, empty caches": untuned,
        "gpuboost, warm caches": untuned,
        "gpuboost, warm caches, other parameters": FIT.format(device=device, params=OTHER_PARAMS),
    }
    if not importlib.util.find_spec("xgboost"):
        del programs["XGBoost"]
    passes = []
    for _ in range(N_FITS):
        with tempfile.TemporaryDirectory() as folder:
            passes.append([time_program(TABLE + program, with_caches_in(folder)) for program in programs.values()])
    best = dict(zip(programs, np.min(passes, axis=0), strict=True))
    print("| Process | Seconds | CPU seconds | Times XGBoost's seconds |\n| --- | ---: | ---: | ---: |")
    for name, (seconds, cpu_seconds) in best.items():
        ratio = f"{seconds / best['XGBoost'][0]:.1f}" if "XGBoost" in best else ""
        print(f"| {name} | {seconds:.1f} | {cpu_seconds:.1f} | {ratio} |", flush=True)


def report_first_uses(device: str) -> None:
    """Print what the first use of each feature adds, when the caches hold only the kernels of a plain fit."""
    print("\n| First use of | Seconds added | CPU seconds added |\n| --- | ---: | ---: |")
    with tempfile.TemporaryDirectory() as plain:
        run_program(TABLE + FIRST_USE.format(device=device, use="model.predict(X)"), with_caches_in(plain))
        for name, use in FEATURES.items():
            with tempfile.TemporaryDirectory() as folder:
                shutil.copytree(plain, folder, dirs_exist_ok=True)
                message = run_program(TABLE + FIRST_USE.format(device=device, use=use), with_caches_in(folder))
            seconds, cpu_seconds = map(float, message.split()[-2:])
            print(f"| {name} | {seconds:.1f} | {cpu_seconds:.1f} |", flush=True)


def report_first_answers() -> None:
    """Print the seconds from a process's start to its end, for one row. No kernel is cached, and none can be."""
    X, y = make_rows(TRAINING_ROWS)
    print(f"\n| Trees | Depth | {' | '.join(SERVERS)} |\n|{' ---: |' * (2 + len(SERVERS))}")
    with tempfile.TemporaryDirectory() as folder:
        environment = with_caches_in(os.devnull)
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
    parser.add_argument("--parts", nargs="+", choices=["fit", "features", "answer"], help="by default, all on a CPU")
    arguments = parser.parse_args()
    parts = arguments.parts or (["fit"] if arguments.device == "cuda" else ["fit", "features", "answer"])
    compileall.compile_dir(gpuboost.__path__[0], quiet=1)  # as pip does when it installs
    if "fit" in parts:
        report_fits(arguments.device)
    if "features" in parts:
        report_first_uses(arguments.device)
    if "answer" in parts:
        report_first_answers()


if __name__ == "__main__":
    main()
