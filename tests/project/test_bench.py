"""The benchmarks' arithmetic, and that their commands run."""

import json
import re
import runpy
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from bench.training import report
from tests.support.paths import CHECKOUT


def result(library, seconds, loss, table="t", **more):
    case = {"library": library, "version": "1", "hardware": "h", "table": table, "size": "9 x 9", "depth": 6}
    figures = dict.fromkeys(["bin_s", "round_s", "predict_s", "peak_bytes"], seconds)
    return case | figures | {"rounds": 4, "loss": loss} | more


FALLING = [9, 8, 7, 6, 5, 4, 3, 2]
OVERFIT = [9, 5, 5.5, 6, 7, 8, 9, 9]


@pytest.mark.parametrize(
    ("curve", "peer_loss", "rounds"),
    [
        (FALLING, 5.98, 4),
        (FALLING, 4.5, 6),
        (FALLING, 8.5, 2),
        (FALLING, 1, None),
        (OVERFIT, 7, 4),
        (OVERFIT, 5.2, 4),
        (OVERFIT, 4, None),
    ],
)
def test_gpuboost_is_charged_the_rounds_that_reach_the_peers_loss(curve, peer_loss, rounds):
    assert report.rounds_to_match(result("gpuboost", 1, 6, curve=curve), result("peer", 1, peer_loss)) == rounds


def test_the_fastest_peer_is_the_one_that_is_hardest_to_beat_at_its_own_loss():
    results = [
        result("gpuboost", 50, 6, curve=FALLING),  # replaced by the next
        result("gpuboost", 1, 6, curve=FALLING),
        result("xgboost", 3, 6),
        result("bonsai", 4, 2),
        result("gpuboost", 1, 6, "u", curve=FALLING),
        result("xgboost", 8, 6, "u"),
    ]

    text = report.text(results)

    assert "| t | 6 | bonsai | 4 | 8 | 2.00x | 2.22x |" in text
    assert "of rounds over the fastest peer's, to equal loss: 4.00x in the geometric mean; worst 2.00x (t," in text
    assert "prediction over xgboost's: 4.90x in the geometric mean; worst 3.00x (t," in text
    assert "upper bound" not in text


def test_a_loss_that_gpuboost_never_reaches_is_reported():
    text = report.text([result("gpuboost", 1, 6, curve=FALLING), result("bonsai", 4, 1)])

    assert "does not reach bonsai's loss on t, depth 6" in text


@pytest.mark.slow
def test_the_benchmark_finds_its_peers_loss_and_reports_the_same_from_its_saved_results(tmp_path):
    pytest.importorskip("xgboost")
    pytest.importorskip("lightgbm")
    saved = tmp_path / "results.jsonl"

    def bench(*arguments):
        command = [sys.executable, "-m", "bench", *arguments]
        return subprocess.run(command, cwd=CHECKOUT, check=True, capture_output=True, text=True).stdout

    output = bench(
        "--device", "cpu", "--threads", "1", "--tables", "tiny", "--most-cells", "4e5", "--depths", "3", "--save", saved
    )

    ours, *peers = map(json.loads, saved.read_text().splitlines())
    assert [peer["library"] for peer in peers] == ["xgboost", "lightgbm", *filter(find_spec, ["bonsai", "daal4py"])]
    assert [peer["loss"] for peer in peers] == pytest.approx([ours["loss"]] * len(peers), rel=0.01)
    assert ours["curve"][ours["rounds"] - 1] == pytest.approx(ours["loss"], rel=1e-5)
    assert output.startswith(bench("--report", saved))


def list_documented_commands():
    pages = [CHECKOUT / "README.md", *CHECKOUT.glob("docs/**/*.md")]
    commands = re.findall(r"python -m (bench[\w.]*\w|bench)", "".join(page.read_text("utf-8") for page in pages))
    scripted = re.findall(r"^run \d+ (\w+)", (CHECKOUT / ".ci/gpu-bench").read_text(), re.MULTILINE)
    return sorted({*commands, *(f"bench.{name}" for name in scripted)})


@pytest.mark.parametrize("command", list_documented_commands())
def test_every_documented_command_starts(command, monkeypatch, capsys):
    for package in "xgboost", "distributed", "polars":
        pytest.importorskip(package)
    monkeypatch.setattr(sys, "argv", [command, "--help"])
    monkeypatch.delitem(sys.modules, command, raising=False)

    with pytest.raises(SystemExit, match="0"):
        runpy.run_module(command, run_name="__main__")

    assert f"python -m {command} " in capsys.readouterr().out


def test_the_kernel_profile_counts_each_launch_and_the_rows_that_it_reads(emulated, monkeypatch):
    from bench import kernels
    from bench.tables import synthetic as tables

    monkeypatch.setattr(tables, "TEST_ROWS", 1)
    monkeypatch.setattr(kernels, "WARM_UP_ROUNDS", 1)
    monkeypatch.setattr(kernels, "seconds_of", lambda step: step() or 1.0)
    monkeypatch.setattr(kernels, "splits", lambda name, _, max_cells: tables.splits(name, np, max_cells))

    totals = kernels.profile("tiny", 2, max_cells=500 * 20)

    assert totals["advance"][0] == 1
    assert totals["partition"].tolist() == [1, 500 * 5]
    n_launches, n_bytes = totals["build_narrow_32"]
    assert n_launches == 2
    assert 0 < n_bytes - 500 * (8 + 20) <= 250 * (4 + 8 + 20)  # the root, and then the smaller child
