"""A cached kernel is reused wherever it can be read, but never for other sources, types or processors."""

import os
import runpy
import shutil

import pytest
from numba.core.codegen import JITCPUCodegen

from gpuboost.utils import kernel_files
from gpuboost.utils.jit import entry
from tests.support.paths import CHECKOUT

NEW_LOSS = """
from gpuboost.utils.jit import formula

@formula
def hinge(label, margin, settings):
    return -{pull} * label, {pull}
"""


@pytest.fixture
def package(tmp_path):
    """A copy of the package, to edit."""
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


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """The cache's first choice of folder, and the user's own."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "image"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    return tmp_path / "image", tmp_path / "home/gpuboost"


def compiles(value, addend=1):
    """Call a kernel as a new process would, and return whether it had to be compiled."""
    kernel = entry(lambda x: x + addend)
    assert kernel(value) == value + addend
    return bool(kernel.stats.cache_misses)


def make_read_only(folder, monkeypatch):
    """Root may write anywhere, so permissions would not do."""
    is_writable = kernel_files.is_writable
    monkeypatch.setattr(kernel_files, "is_writable", lambda path: path != folder and is_writable(path))


def test_a_kernel_is_compiled_once_for_each_type_and_closure(folders):
    calls = [(1, 1), (1.5, 1), (1, 2)]

    assert [compiles(*call) for call in calls * 2] == [True] * 3 + [False] * 3


def test_a_read_only_folder_is_read_and_new_kernels_go_to_the_users_own(folders, monkeypatch):
    compiles(1)
    make_read_only(folders[0], monkeypatch)

    assert [compiles(1), compiles(1.5), compiles(1.5)] == [False, True, False]
    assert [len(list(folder.iterdir())) for folder in folders] == [1, 1]


def test_other_users_may_read_a_kernel(folders):
    previous = os.umask(0o022)
    try:
        compiles(1)
    finally:
        os.umask(previous)

    assert [path.stat().st_mode & 0o777 for path in (folders[0], *folders[0].iterdir())] == [0o755, 0o644]


def test_another_processor_compiles_its_own_kernel(folders, monkeypatch):
    compiles(1)
    monkeypatch.setattr(JITCPUCodegen, "magic_tuple", lambda _: ("x86_64", "another", ""))

    assert compiles(1)
    assert len(list(folders[0].iterdir())) == 2


@pytest.mark.parametrize("damage", [lambda _: b"", lambda content: content[:-9], lambda content: b"?" + content[1:]])
def test_a_damaged_file_is_replaced(folders, damage):
    compiles(1)
    [path] = folders[0].iterdir()
    path.write_bytes(damage(path.read_bytes()))

    assert [compiles(1), compiles(1)] == [True, False]
