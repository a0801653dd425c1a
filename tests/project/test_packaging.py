"""Installed outside the checkout, the package finds its kernels and fits."""

import importlib.util
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.paths import CHECKOUT

PROBE = """
import sys
import gpuboost
from gpuboost.backends.cuda import compiler
from gpuboost.backends.cuda import structs as layout

assert gpuboost.__file__.startswith(sys.argv[1]) and layout.KERNEL_FOLDER.is_relative_to(sys.argv[1])
assert compiler.build(compiler.Unit("histograms/wide_levels.cu"), "sm_90").stat().st_size
print(gpuboost.GPUBoostClassifier().fit([[0], [1]] * 9, ["a", "b"] * 9).predict([[1], [0]]))
"""

pytestmark = [pytest.mark.runs_first, pytest.mark.skipif(not importlib.util.find_spec("cuda"), reason="needs NVRTC")]


def run(*command, **options):
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE, **options).stdout


def install(folder, make_requirement):
    """Install from a copy of the checkout, delete the copy, and return the folder that holds the package."""
    copy, site = folder / "copy", folder / "site"
    shutil.copytree(CHECKOUT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "*venv*", "dist"))
    options = "-q", "--no-deps", "--no-compile", "--target", site
    run(sys.executable, "-m", "pip", "install", *options, make_requirement(copy))
    shutil.rmtree(copy)
    frozen = run(sys.executable, "-m", "pip", "freeze", "--path", site)
    assert frozen.startswith(("gpuboost-trees @ ", "gpuboost_trees @ "))
    return site


def build_wheel(copy):
    run(sys.executable, "-m", "build", "--outdir", copy.parent, copy)
    (wheel,) = copy.parent.glob("*.whl")
    return wheel


def make_repository(copy):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "copy"]):
        run("git", *arguments, cwd=copy)
    return f"git+{copy.as_uri()}"


def read_package(site):
    paths = [path for path in (site / "gpuboost").rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    return {path.relative_to(site): path.read_bytes() for path in paths}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return install(tmp_path_factory.mktemp("wheel"), build_wheel)


@pytest.mark.slow
def test_an_installed_wheel_works(site, tmp_path):
    environment = os.environ | {"PYTHONPATH": str(site), "GPUBOOST_CACHE_DIR": str(tmp_path / "cache")}

    assert run(sys.executable, "-c", PROBE, site, cwd=tmp_path, env=environment) == "['b' 'a']\n"
    command, without_gpu = [sys.executable, "-m", "gpuboost", "check"], environment | {"CUDA_VISIBLE_DEVICES": ""}
    check = subprocess.run(command, cwd=tmp_path, env=without_gpu, capture_output=True, text=True)
    assert (check.returncode, check.stderr) == (3, "")
    assert "NO USABLE GPU" in check.stdout
    assert "pip install" in check.stdout


def test_an_install_from_git_has_the_files_of_the_wheel(site, tmp_path):
    """It then works as the wheel does, which a second fit would take another cold compile to show."""
    installed = read_package(install(tmp_path, make_repository))

    assert installed
    assert installed == read_package(site)


@pytest.mark.slow
def test_the_gpu_checks_need_no_optional_package():
    blocked = "xgboost", "lightgbm", "optuna", "build"
    script = f"import sys, pytest; sys.modules.update(dict.fromkeys({blocked})); sys.exit(pytest.main(['--co', '-q']))"

    run = subprocess.run([sys.executable, "-c", script], cwd=CHECKOUT, capture_output=True, text=True, timeout=300)

    assert run.returncode == 0, run.stdout[-2000:]
