"""Every public name documents its parameters, and the examples in the package's docstrings run."""

import doctest
import importlib
import inspect
import pkgutil
import pydoc
import re

import pytest

from tests.support.paths import CHECKOUT

PUBLIC_MODULES = ["gpuboost", "gpuboost.callbacks", "gpuboost.plot", "gpuboost.dask", "gpuboost.mlflow"]
PACKAGES = [found.name for found in pkgutil.iter_modules([CHECKOUT / "gpuboost"]) if found.name != "__main__"]
REFUSE_IMPORT = {"gpuboost.xgboost.dask", "gpuboost.xgboost.spark"}
SECTION = re.compile(r"^(?:Parameters|Other Parameters|Attributes)\n-+\n(.*?)(?=^[\w ]+\n-+$|\Z)", re.DOTALL | re.M)


def import_or_skip(name):
    """Tests import the package's modules as they run, when the emulator has been put in CuPy's place."""
    if name.startswith("gpuboost.dask"):
        pytest.importorskip("distributed")
    if name == "gpuboost.mlflow":
        pytest.importorskip("mlflow")
    return importlib.import_module(name)


def is_ours(value):
    return (getattr(value, "__module__", None) or "").startswith("gpuboost")


def list_public(module):
    """Return the module's public functions and classes, and those classes' methods and properties, by name."""
    defined = [name for name, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
    found = {}
    for name in getattr(module, "__all__", defined):
        value = getattr(module, name)
        if name.startswith("_") or not callable(value):
            continue
        found[name] = value
        for member_name, member in inspect.getmembers(value) if inspect.isclass(value) else []:
            function = member.fget if isinstance(member, property) else getattr(member, "func", member)
            # Sphinx leaves out a method with this mark, which only the package calls.
            is_private = member_name.startswith("_") or ":meta private:" in (inspect.getdoc(function) or "")
            if not is_private and inspect.isroutine(function) and is_ours(function):
                found[f"{name}.{member_name}"] = member
    return found


def find_gaps(value):
    """Return what a docstring lacks: itself, or the parameters that its numpydoc sections do not list."""
    # `getdoc` would give a class the text of its base, and a dataclass without a docstring has its signature as one.
    text = inspect.cleandoc(value.__doc__ or "") if inspect.isclass(value) else inspect.getdoc(value)
    if not text or (inspect.isclass(value) and text.startswith(f"{value.__name__}(")):
        return ["a docstring"]
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        return []
    if borrowed := re.search(r"takes the parameters of `(gpuboost\.\w+)`", text):
        text = f"{inspect.getdoc(pydoc.locate(borrowed[1]))}\n\n{text}"
    headings = re.findall(r"^\S[^:\n]*", "\n".join(SECTION.findall(text)), re.M)
    listed = re.findall(r"\w+", " ".join(headings))
    return [name for name in inspect.signature(value).parameters if name not in [*listed, "self"] and name[0] != "_"]


def run_examples(module):
    """Return doctest's reports of failures. Each docstring starts with no names, as it does for a reader."""
    reports, runner = [], doctest.DocTestRunner(False, False, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for docstring in doctest.DocTestFinder().find(module, globs={}):
        runner.run(docstring, out=reports.append)
    return reports


@pytest.mark.parametrize("module", PUBLIC_MODULES)
def test_every_public_name_documents_each_parameter(module):
    public = list_public(import_or_skip(module))

    assert public
    assert [name for name, value in public.items() if not inspect.getdoc(value)] == []
    assert {name: gaps for name in public if (gaps := find_gaps(public[name]))} == {}


@pytest.mark.parametrize("package", PACKAGES)
def test_the_examples_in_docstrings_print_what_they_show(package, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    top = import_or_skip(f"gpuboost.{package}")
    names = [found.name for found in pkgutil.walk_packages(getattr(top, "__path__", []), f"{top.__name__}.")]
    modules = [top, *(importlib.import_module(name) for name in names if name not in REFUSE_IMPORT)]

    reports = [report for module in modules for report in run_examples(module)]

    assert not reports, "".join(reports)


def test_a_parameter_that_is_only_mentioned_is_a_gap():
    def scale(values, low, high, factor, **options):
        """Multiply the values by a factor.

        Parameters
        ----------
        values : array
            They are multiplied by
            factor.
        low, high : float

        Returns
        -------
        options : dict
        """

    assert find_gaps(scale) == ["factor", "options"]
    assert find_gaps(lambda: None) == ["a docstring"]


def test_a_wrong_example_is_reported():
    module = type(doctest)("wrong", ">>> 1 + 1\n3")

    assert len(run_examples(module)) == 1
