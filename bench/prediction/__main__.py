"""Times prediction beside XGBoost, lignum, oneDAL and LightGBM, for many rows and for a few."""

import argparse

import joblib

from bench.machine import Machine
from bench.prediction import batches, requests
from bench.prediction.engines import DEPTHS, PEERS


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.prediction", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--parts", nargs="+", choices=["batches", "rows", "records"], help="by default, all on a CPU")
    parser.add_argument("--rows", nargs="+", type=int, default=[1_000_000], help="the lengths of the batches")
    parser.add_argument("--features", nargs="+", type=int, default=[28], help="the widths of the batches")
    parser.add_argument("--trees", nargs="+", type=int, default=[100, 500, 2000])
    parser.add_argument("--depths", nargs="+", type=int, default=DEPTHS, help="of the trees for the batches")
    parser.add_argument("--missing", type=float, default=0.0, help="the fraction of NaN in the batches")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS, help="those to time on the batches")
    parser.add_argument("--threads", type=int, default=joblib.cpu_count())
    arguments = parser.parse_args()
    machine = Machine(arguments.device, arguments.threads)
    parts = arguments.parts or (["batches"] if machine.is_gpu else ["batches", "rows", "records"])
    if "batches" in parts:
        batches.report(machine, arguments)
    if "rows" in parts:
        requests.report_rows(arguments.trees)
    if "records" in parts:
        requests.report_records(arguments.trees[0])


if __name__ == "__main__":
    main()
