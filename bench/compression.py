"""Compresses untuned models of real tables with `compress(X, y)`, and scores both models on test rows."""

import argparse
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import NamedTuple

from sklearn.metrics import log_loss, mean_squared_error

from bench.clock import cpu_clock, timed
from bench.defaults import print_row
from bench.tables.real import CHECK, Split, has_classes, load, splits
from gpuboost import GPUBoostClassifier, GPUBoostRegressor

TABLES = [name for name, source in CHECK.items() if source.task in ("regression", "binary")]


class Result(NamedTuple):
    """The sizes, the ratio of held-out losses and the times of compressing one model."""

    leaves: float
    rules: float
    loss_ratio: float
    fit_seconds: float
    seconds: float


def measure(split: Split) -> Result:
    """Fit and compress a model on the training rows, and compare the two on the test rows."""
    model = (GPUBoostClassifier if has_classes(split.task) else GPUBoostRegressor)(device="cpu", n_jobs=1)
    _, fit_seconds = timed(cpu_clock, model.fit, split.X, split.y)
    smaller, seconds = timed(cpu_clock, model.compress, split.X, split.y)
    after, before = (
        log_loss(split.y_test, each.predict_proba(split.X_test))
        if has_classes(split.task)
        else mean_squared_error(split.y_test, each.predict(split.X_test))
        for each in (smaller, model)
    )
    report = smaller.compression
    assert report is not None
    return Result(report.original_leaves, report.n_rules, after / before, fit_seconds, seconds)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.compression", description=__doc__)
    parser.add_argument("tables", nargs="*", default=TABLES, help="names from bench/tables/real.py, or Parquet files")
    print_row("Table", "Task", "Leaves", "Rules", "Leaves a rule", "Test loss", "Fit s", "Compress s")
    print_row("---", "---", *["---:"] * 6)
    results = []
    for index, table in enumerate(parser.parse_args().tables):
        X, y, task = load(table)
        parts = list(splits(X, y, task))
        if index == 0:
            measure(parts[0])  # loads the compiled code
        results.append(mean := Result(*map(fmean, zip(*map(measure, parts), strict=True))))
        sizes = (f"{size:,.0f}" for size in (mean.leaves, mean.rules, mean.leaves / max(mean.rules, 1)))
        times = f"{mean.fit_seconds:.1f}", f"{mean.seconds:.1f}"
        print_row(f"{Path(table).stem} {len(X):,} x {X.shape[1]}", task, *sizes, f"{mean.loss_ratio:.3f}", *times)
    shrinkage = geometric_mean(result.leaves / max(result.rules, 1) for result in results)
    ratio = geometric_mean(result.loss_ratio for result in results)
    print(f"\nIn the geometric mean, {shrinkage:.0f} leaves a rule and {ratio:.3f} times the test loss.")


if __name__ == "__main__":
    main()
