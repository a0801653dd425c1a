"""The control flow of .ci/gpu, with stand-ins for Python and compute-sanitizer."""

import shutil
import subprocess
from collections import Counter

import pytest

from tests.support.paths import CHECKOUT

SCRIPT = CHECKOUT / ".ci/gpu"
TOOLS = "memcheck", "racecheck", "synccheck"
SANITIZED = [f"tests/test_kernels.py::test_sum[all at once-{number}]" for number in range(6)]
PYTHON = """
case "$*" in
  *"gpuboost check"*) exit "${CHECK:-0}" ;;
  *--collect-only*) printf '%s\\n' "$SANITIZED" "" "6 tests collected"; exit "${COLLECTION:-0}" ;;
  *"-m cuda tests/dask/test_nccl.py") echo "${NCCL_SUMMARY:-1 passed}"; exit "${NCCL:-0}" ;;
  *--no-memory-pool*) echo "2 passed" ;;
  *pytest*tests/backends/test_parity.py*) echo "9 passed"; exit "${PARITY:-0}" ;;
  *pytest*) echo "9 passed" ;;
  *"bench.shap"*) exit "${SHAP:-0}" ;;
esac
"""
SANITIZER = """
tool=$2
shift 6
for argument; do case $argument in *::*) echo "$tool $argument" >>"$SEEN" ;; esac; done
"$@"
if [ -n "$UNSUPPORTED" ]; then echo "========= Error: Device not supported. See the documentation"; exit 1; fi
if [ "$tool" = "$FAULTY" ]; then echo "========= ERROR SUMMARY: 1 error"; exit 1; fi
"""


@pytest.fixture
def run_script(tmp_path):
    """Returns the script's exit status, the jobs that it calls failed, and its lines on what was not run."""
    for name in ("bash", "dirname", "find", "grep", "mktemp", "rm", "sort", "tail", "timeout"):
        (tmp_path / name).symlink_to(shutil.which(name))
    for name, text in {"python3": PYTHON, "compute-sanitizer": SANITIZER}.items():
        (tmp_path / name).write_text(f"#!/bin/sh{text}")
        (tmp_path / name).chmod(0o755)

    def run(**settings):
        environment = {"PATH": str(tmp_path), "SEEN": str(tmp_path / "seen"), "SANITIZED": "\n".join(SANITIZED)}
        done = subprocess.run([SCRIPT], env=environment | settings, capture_output=True, text=True, timeout=60)
        assert not done.stderr

        def lines(heading):
            return [line.removeprefix(heading) for line in done.stdout.splitlines() if line.startswith(heading)]

        return done.returncode, " ".join(lines("== failed: ")).split(), lines("== not run: ")

    return run


def test_each_tool_runs_each_marked_test_once(run_script, tmp_path):
    assert run_script() == (0, ["none"], [])
    seen = Counter((tmp_path / "seen").read_text().splitlines())
    assert seen == Counter(f"{tool} {test}" for tool in TOOLS for test in SANITIZED)


def test_without_a_gpu_no_test_runs(run_script, tmp_path):
    assert run_script(CHECK="3") == (1, [], [])
    assert not (tmp_path / "seen").exists()


@pytest.mark.parametrize("status", ["5", "0"], ids=["no Dask", "no NCCL"])
def test_skipped_nccl_tests_are_named_and_are_no_failure(run_script, status):
    assert run_script(NCCL=status, NCCL_SUMMARY="1 skipped") == (0, ["none"], ["nccl: all its tests were skipped"])


def test_an_absent_sanitizer_is_named_and_is_no_failure(run_script, tmp_path):
    (tmp_path / "compute-sanitizer").unlink()

    assert run_script() == (0, ["none"], ["compute-sanitizer: it is not on PATH"])


def test_a_device_that_the_sanitizer_does_not_support_is_named_and_is_no_failure(run_script):
    status, failed, not_run = run_script(UNSUPPORTED="yes")

    assert (status, failed) == (0, ["none"])
    assert {line.partition("-")[0] for line in not_run if "does not support" in line} == set(TOOLS)


@pytest.mark.parametrize(
    ("settings", "job"),
    [
        ({"CHECK": "1"}, "check"),
        ({"PARITY": "1"}, "tests"),
        ({"PARITY": "124", "UNSUPPORTED": "yes"}, "tests"),
        ({"NCCL": "1"}, "nccl"),
        ({"FAULTY": "racecheck"}, "racecheck"),
        ({"COLLECTION": "5"}, "collection"),
        ({"SHAP": "1"}, "shap"),
    ],
)
def test_a_real_failure_fails_the_script(run_script, settings, job):
    status, failed, _ = run_script(**settings)

    assert (status, {name.partition("-")[0] for name in failed}) == (1, {job})
