import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bench import report


def result(library, seconds, loss):
    return {"library": library, "table": "t", "depth": 6, "loss": loss} | dict.fromkeys(
        [*report.RATIOS, "peak_bytes"], seconds
    )


def test_a_falcata_mode_that_loses_accuracy_is_no_peer():
    results = [
        result("gpuboost", 1, 1.002),
        result("xgboost", 8, 1),
        result("falcata-fixedpoint", 3, 1.004),
        result("falcata-stochastic", 2, 1.006),
    ]

    *speeds, memory, loss = report.summary(results)

    assert all("3.00x in the geometric mean" in line for line in speeds)
    assert "worst 0.1250x" in memory
    assert "worst 1.0020x" in loss


def test_the_benchmark_runs_and_finds_xgboosts_loss():
    pytest.importorskip("xgboost")
    pytest.importorskip("lightgbm")
    command = [sys.executable, "-m", "bench", "--device", "cpu", "--tables", "tiny", "--depths", "3"]

    output = subprocess.run(command, cwd=Path(__file__).parents[1], check=True, capture_output=True, text=True).stdout

    rows = [line.split(" | ") for line in output.splitlines() if line.startswith("| tiny")]
    losses = {row[2]: float(row[7]) for row in rows}
    assert list(losses) == ["gpuboost", "xgboost", "lightgbm"]
    assert losses["gpuboost"] == pytest.approx(losses["xgboost"], rel=0.005)


def test_the_kernel_profile_counts_each_launch_and_the_rows_that_it_reads(emulated, monkeypatch):
    from bench import kernels, tables

    monkeypatch.setattr(tables, "TEST_ROWS", 1)
    monkeypatch.setattr(kernels, "WARM_UP_ROUNDS", 1)
    monkeypatch.setattr(kernels, "seconds_of", lambda step: step() or 1.0)
    monkeypatch.setattr(kernels, "splits", lambda name, _, most_cells: tables.splits(name, np, most_cells))

    totals = kernels.profile("tiny", 2, most_cells=500 * 20)

    assert totals["advance"][0] == 1
    assert totals["partition"].tolist() == [1, 500 * 5]
    assert totals["build_narrow_32"].tolist() == [2, 500 * (8 + 20) + 500 * (4 + 8 + 20)]
