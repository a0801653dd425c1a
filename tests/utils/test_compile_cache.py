"""Numba never reuses code that was compiled from older sources. Nothing is compiled here."""

import runpy
import shutil

import pytest

from tests.support.paths import CHECKOUT

NEW_LOSS = """
from gpuboost.utils.jit import formula

@formula
def hinge(label, margin, settings):
    return -{pull} * label, {pull}
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A copy of the package, to edit."""
    monkeypatch.setattr("numba.core.event.register", lambda *_: None)  # the copy must not announce compiling too
    return shutil.copytree(CHECKOUT / "gpuboost", tmp_path / "gpuboost", ignore=shutil.ignore_patterns("__pycache__"))


def cache_name(package):
    """Return the name under which a new process would cache a function."""
    entry = runpy.run_path(str(package / "utils/jit.py"))["entry"]
    return entry(lambda: None, cache=False).py_func.__qualname__


def test_the_same_sources_keep_their_cache(package):
    assert cache_name(package) == cache_name(CHECKOUT / "gpuboost")


def test_an_edit_of_any_module_with_formulas_changes_the_name(package):
    paths = [path for path in package.rglob("*.py") if b"\n@formula\n" in path.read_bytes()]
    names = {cache_name(package)}

    for path in paths:
        path.write_bytes(path.read_bytes() + NEW_LOSS.format(pull=1).encode())
        names.add(cache_name(package))

    assert any(path.is_relative_to(package / "xgboost") for path in paths)
    assert len(names) == 1 + len(paths)


def test_an_edit_of_a_loss_in_a_new_package_changes_the_name(package):
    (package / "new").mkdir()
    (package / "new/losses.py").write_text(NEW_LOSS.format(pull=1))
    before = cache_name(package)

    (package / "new/losses.py").write_text(NEW_LOSS.format(pull=5))

    assert cache_name(package) != before
