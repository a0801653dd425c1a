import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from gpuboost.params import FIELDS

CHECKOUT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/usage.md",
        "docs/training.md",
        "docs/categories.md",
        "docs/input.md",
        "docs/large-data.md",
        "docs/explanations.md",
        "docs/diagnosis.md",
        "docs/complexity.md",
        "docs/compression.md",
        "docs/tree-lasso.md",
        "docs/report.md",
        "docs/xgboost.md",
        pytest.param("docs/dask.md", marks=pytest.mark.skipif(not find_spec("distributed"), reason="needs Dask")),
    ],
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}

    exec("\n".join(re.findall(r"```python\n(.*?)```", (CHECKOUT / page).read_text("utf-8"), re.DOTALL)), names)

    assert names["model"].score(names["X"], names["y"]) > 0.8


def test_the_manual_lists_every_parameter_with_its_default():
    section = (CHECKOUT / "docs/usage.md").read_text("utf-8").split("## Parameters")[1].split("## ")[0]

    listed = dict(re.findall(r"^\| `(\w+)` \| `?([^,|` ]+)", section, re.MULTILINE))

    assert list(listed) == list(FIELDS)
    for name, field in FIELDS.items():
        if field.default is not None:
            assert type(field.default)(listed[name]) == field.default
