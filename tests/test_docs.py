"""Runs the code of every page and every example.

A page's ```python blocks run in order, as one script; a ```py block is a fragment, and is not run. A ```text block
straight after a python block is what that block prints. An example asserts its own results.
"""

import re
import runpy
from pathlib import Path

import pytest

from gpuboost.metrics import METRICS
from gpuboost.objectives import OBJECTIVES
from gpuboost.params import FIELDS

CHECKOUT = next(folder for folder in Path(__file__).parents if (folder / "pyproject.toml").exists())
CODE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```$)?", re.DOTALL | re.MULTILINE)
OPTIONAL_PACKAGES = {"dask", "distributed", "lightgbm", "onnxmltools", "onnxruntime", "optuna", "polars", "shap"}
OPTIONAL_PACKAGES |= {"mlflow", "pandas", "pyarrow", "treelite", "xgboost"}
TESTED_WITH_THEIR_SUBJECT = {"convergence_rate.py", "report.py"}


def read(name):
    return (CHECKOUT / name).read_text("utf-8")


def find(pattern):
    return sorted(path.relative_to(CHECKOUT).as_posix() for path in CHECKOUT.glob(pattern))


PAGES = [page for page in ["README.md", *find("docs/**/*.md")] if CODE.search(read(page))]
EXAMPLES = [script for script in find("examples/**/*.py") if Path(script).name not in TESTED_WITH_THEIR_SUBJECT]


@pytest.fixture
def run_script(request, tmp_path, monkeypatch):
    """Runs code in an empty folder and returns its variables. Code that uses CuPy gets a GPU, real or emulated."""
    monkeypatch.chdir(tmp_path)

    def run(code):
        imported = set(re.findall(r"^\s*(?:from|import) (\w+)", code, re.MULTILINE))
        for package in imported & OPTIONAL_PACKAGES:
            pytest.importorskip(package)
        if "cupy" in imported:
            request.getfixturevalue("cuda")
        (script := tmp_path / "script.py").write_text(code, "utf-8")  # `scalar` reads a function's source
        return runpy.run_path(str(script), run_name="__main__")

    return run


@pytest.mark.parametrize("page", PAGES)
def test_a_page_runs_and_prints_what_it_shows(page, run_script, capsys):
    blocks = CODE.findall(read(page))

    names = run_script("\n".join(code for code, _ in blocks))

    printed = " ".join(capsys.readouterr().out.split())
    outputs = [" ".join(output.split()) for _, output in blocks if output]
    for output in outputs:
        assert output in printed
    if not outputs and {"model", "X", "y"} <= names.keys():
        assert names["model"].score(names["X"], names["y"]) > 0.8


@pytest.mark.parametrize("script", EXAMPLES)
def test_an_example_runs_and_checks_its_results(script, run_script, capsys):
    code = read(script)
    assert re.search(r"^\s*(assert |np\.testing\.assert_)", code, re.MULTILINE)

    run_script(code)

    assert capsys.readouterr().out


def test_the_manual_lists_every_parameter_with_its_default():
    listed = dict(re.findall(r"^\| `(\w+)` \| `?([^,|` ]+)", read("docs/reference/parameters.md"), re.MULTILINE))

    assert list(listed) == list(FIELDS)
    for name, field in FIELDS.items():
        if field.default is not None:
            assert type(field.default)(listed[name]) == field.default


@pytest.mark.parametrize(("page", "names"), [("objectives", OBJECTIVES), ("metrics", METRICS)])
def test_the_manual_lists_every_objective_and_metric(page, names):
    table = read(f"docs/reference/{page}.md").split("\n## ")[0]
    first_column = "".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE))

    assert set(re.findall(r"`([\w:-]+)(?:@\w+)?`", first_column)) == set(names)


def test_the_readmes_links_lead_to_files():
    """Sphinx checks the links of the other pages."""
    targets = re.findall(r"\]\(([^)#]+)", read("README.md"))

    assert targets
    assert [target for target in targets if not (CHECKOUT / target).exists()] == []
