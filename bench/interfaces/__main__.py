"""Times features through each interface, on a small and a large input, beside a peer or else the plain call.

Each line has the milliseconds of the call that it is compared with, and each interface's speed over that.
"""

import argparse

import numpy as np
from threadpoolctl import threadpool_limits

from bench.clock import seconds_per_call
from bench.interfaces import fits, uses
from bench.interfaces.cases import INTERFACES, Case
from bench.machine import Machine

FITS = fits.beside_xgboost, fits.beside_lightgbm, fits.beside_plain
USES = uses.predictions, uses.vector_leaves, uses.derived_features
FORMATS = uses.onnx_export, uses.lightgbm_import, uses.mlflow_models
GROUPS = {group.__name__: group for group in (*FITS, *USES, *FORMATS)}
MIN_SECONDS = 0.02
MAX_TURNS, ENOUGH_SECONDS = 5, 1.0


def measure(case: Case, machine: Machine) -> dict[str, float]:
    """Return the best seconds of each call by its interface, or by `beside`. They take turns, so noise hits all."""
    calls = {**case.calls, case.beside: case.reference}
    turns: list[list[float]] = []
    while len(turns) < 2 or (len(turns) < MAX_TURNS and np.sum(turns[1:]) < ENOUGH_SECONDS):  # the first may compile
        turns.append([seconds_per_call(machine.clock, call, MIN_SECONDS) for call in calls.values()])
    return dict(zip(calls, np.min(turns, axis=0), strict=True))


def rounded(number: float) -> str:
    return np.format_float_positional(number, 2, fractional=False, trim="-")


def show(title: str, beside: str, by_size: list[dict[str, float]]) -> None:
    times = [rounded(1e3 * each[beside]) for each in by_size]
    speeds = [[rounded(each[beside] / each[name]) for each in by_size if name in each] for name in INTERFACES]
    print("|", title, "|", beside, "|", *(" / ".join(cell) + " |" for cell in (times, *speeds)), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.interfaces", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--groups", nargs="+", choices=list(GROUPS), default=list(GROUPS))
    parser.add_argument("--rows", type=int, nargs="+", default=[2000, 40_000])
    arguments = parser.parse_args()
    machine = Machine(arguments.device, threads=1)

    print("| Feature | Beside | Its ms |", *(f"{name} |" for name in INTERFACES))
    print("| --- | --- |" + " ---: |" * (1 + len(INTERFACES)))
    for name in arguments.groups:
        try:
            with threadpool_limits(1):
                for cases in zip(*(GROUPS[name](size, arguments.device) for size in arguments.rows), strict=True):
                    show(cases[0].title, cases[0].beside, [measure(case, machine) for case in cases])
        except ImportError as error:
            print(f"| {name} | not timed: {error} |")


if __name__ == "__main__":
    main()
