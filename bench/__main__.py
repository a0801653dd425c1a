"""Times gpuboost and its peers at the same settings, with held-out loss and peak memory."""

import argparse
import importlib.util
import json
import math
import subprocess
import sys
from pathlib import Path
from typing import Any

import joblib

from bench.clock import wall_clock
from bench.tables.synthetic import DEFAULT_TABLES, SHAPES
from bench.training import report
from bench.training.libraries import DEFAULT_LIBRARIES, LIBRARIES
from gpuboost.backends import select_backend


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: the GPU if one works")
    parser.add_argument(
        "--tables",
        nargs="+",
        help=f"{', '.join(SHAPES)}, a size such as 8000x17, or Parquet files with a `target` column",
    )
    parser.add_argument("--libraries", nargs="+", choices=list(LIBRARIES))
    parser.add_argument(
        "--python",
        nargs=2,
        action="append",
        default=[],
        metavar=("LIBRARY", "PATH"),
        help="run a library with another interpreter, which also needs NumPy, SciPy, Numba and psutil",
    )
    parser.add_argument("--depths", nargs="+", type=int, default=[6, 10])
    parser.add_argument("--threads", type=int, default=joblib.cpu_count())
    parser.add_argument(
        "--most-cells", dest="max_cells", type=float, default=math.inf, help="shorten synthetic tables to this size"
    )
    parser.add_argument("--turns", type=int, default=1, help="run each case this often, with the libraries in turn")
    parser.add_argument("--seconds", type=float, help="stop after this long, sharing the time among the libraries")
    parser.add_argument("--save", type=Path, help="append the results to this JSON Lines file, and report all of it")
    parser.add_argument("--report", nargs="+", type=Path, help="run nothing, and report the results in these files")
    return parser.parse_args()


def read_results(paths: list[Path]) -> list[report.Result]:
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


def run_worker(python: str, job: dict[str, Any], seconds: float | None) -> list[report.Result]:
    """Measure one library in a new process, and return the results that it printed within the time limit."""
    command = [python, "-m", "bench.training.measure", json.dumps(job)]
    try:
        output = subprocess.run(command, stdout=subprocess.PIPE, timeout=seconds, check=False).stdout
    except subprocess.TimeoutExpired as expired:
        output = expired.stdout or b""
    return [json.loads(line) for line in output.splitlines() if line.startswith(b'{"library"')]


def main() -> int:
    arguments = parse_arguments()
    start = wall_clock()
    if arguments.report:
        print(report.text(read_results(arguments.report)))
        return 0
    device = select_backend(arguments.device or "auto", -1).name.partition(":")[0]
    tables, wanted = arguments.tables or DEFAULT_TABLES[device], arguments.libraries or DEFAULT_LIBRARIES[device]
    pythons = dict(arguments.python)
    libraries = [name for name in wanted if name in pythons or importlib.util.find_spec(name.partition("-")[0])]
    # A process keeps the host memory that it frees, which would hide the next case's peak.
    batches = [(tables, arguments.depths)]
    if device == "cpu":
        batches = [([table], [depth]) for table in tables for depth in arguments.depths]
    common = {"device": device, "threads": arguments.threads, "max_cells": arguments.max_cells}
    jobs: list[dict[str, Any]] = [
        common | {"library": name, "tables": some, "depths": depths}
        for some, depths in batches
        for name in libraries * arguments.turns
    ]

    # A job gets a part of the time that is left, in proportion to its claim.
    claims = [1 if job["library"].startswith("falcata") else 2 for job in jobs]
    results: list[report.Result] = []
    for index, job in enumerate(jobs):
        print(job["library"], *job["tables"], *job["depths"], file=sys.stderr, flush=True)
        fraction = claims[index] / sum(claims[index:])
        seconds = arguments.seconds and (start + arguments.seconds - wall_clock()) * fraction
        found = run_worker(pythons.get(job["library"], sys.executable), job, seconds)
        results += found
        if arguments.save:
            with arguments.save.open("a") as file:
                file.writelines(f"{json.dumps(result)}\n" for result in found)

    print(report.text(read_results([arguments.save]) if arguments.save else results))
    n_cases = len(tables) * len(arguments.depths)
    n_done = {name: sum(name in found for found in report.by_case(results).values()) for name in wanted}
    for name, count in n_done.items():
        if count < n_cases:
            cause = "failed or ran out of time" if name in libraries else "is not installed"
            print(f"- Incomplete: {name} {cause}, and has {count} of {n_cases} cases.")
    return int(any(n_done[name] < n_cases for name in libraries))


if __name__ == "__main__":
    sys.exit(main())
