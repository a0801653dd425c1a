"""The shape of the repository: packages are layers, files form no import cycle, and folders stay small."""

import ast
import graphlib
from collections import Counter

import pytest

from tests.support.paths import CHECKOUT

# From the bottom up. `__init__` gathers the public names, so it stands above all that define one.
LAYERS = [
    *("utils", "peer_names", "params", "comm", "formulas", "trees", "backends", "data", "objectives", "metrics"),
    *("serving", "model", "xgboost_format", "lightgbm_format", "onnx_format"),
    *("callbacks", "training", "analysis", "booster", "api", "estimators", "plot"),
    *("xgboost", "dask", "mlflow", "__init__", "check", "precompile", "__main__"),
]
# `Booster.report` is a method for the user's convenience. It must not load matplotlib before it is called.
LAZY_EXCEPTION = "gpuboost.booster", "gpuboost.plot.report"
MAX_FILES = 18
GENERATED_PAGES = CHECKOUT / "docs/reference/api"


def read_imports(root, package):
    """Return each module of a package with the set of the package's modules that it imports, in any way."""
    paths = {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (root / package).rglob("*.py")
    }
    graph = {}
    for module, path in paths.items():
        nodes = ast.walk(ast.parse(path.read_bytes()))
        folder = path.parent.relative_to(root).parts
        graph[module] = {name for node in nodes for name in imported_by(node, folder, paths) if name in paths}
    return graph


def imported_by(node, folder, modules):
    match node:
        case ast.Import(names=aliases):
            return [alias.name for alias in aliases]
        case ast.ImportFrom(module=module, names=aliases, level=level):
            parents = folder[: len(folder) + 1 - level] if level else ()
            base = ".".join(filter(None, [*parents, module]))
            return [f"{base}.{alias.name}" if f"{base}.{alias.name}" in modules else base for alias in aliases]
        case ast.Call(func=ast.Attribute(attr="import_module") | ast.Name("import_module"), args=[ast.Constant(name)]):
            return [name]
    return []


def layer_of(module):
    return f"{module}.__init__".split(".")[1]


def find_upward_imports(graph):
    return {
        (module, imported)
        for module, imports in graph.items()
        for imported in imports
        if LAYERS.index(layer_of(imported)) > LAYERS.index(layer_of(module))
    }


def find_cycle(graph):
    allowed = {
        module: {name for name in imports if (module, name) != LAZY_EXCEPTION} for module, imports in graph.items()
    }
    try:
        graphlib.TopologicalSorter(allowed).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


def find_imports_of_tests(graph):
    return {(module, name) for module, imports in graph.items() for name in imports if ".test_" in name}


def find_crowded_folders(root):
    files = [path for path in root.rglob("[!.]*") if path.is_file() and path.parent.name != "__pycache__"]
    counts = Counter(path.parent for path in files if path.parent != GENERATED_PAGES)
    return {folder: count for folder, count in counts.items() if count > MAX_FILES}


@pytest.fixture(scope="module")
def package():
    return read_imports(CHECKOUT, "gpuboost")


def test_every_package_has_its_layer(package):
    assert sorted(set(map(layer_of, package))) == sorted(LAYERS)


def test_a_package_imports_only_those_below_it(package):
    assert find_upward_imports(package) == {LAZY_EXCEPTION}


def test_the_one_upward_import_is_lazy():
    statements = ast.parse((CHECKOUT / "gpuboost/booster.py").read_bytes()).body

    assert LAZY_EXCEPTION[1] not in [node.module for node in statements if isinstance(node, ast.ImportFrom)]


def test_files_form_no_import_cycle(package):
    assert find_cycle(package) == []


def test_no_module_imports_a_test_module():
    assert find_imports_of_tests(read_imports(CHECKOUT, "tests")) == set()


@pytest.mark.parametrize("root", ["gpuboost", "cuda_kernels", "tests", "bench", "docs", "examples"])
def test_a_folder_can_be_taken_in_at_a_glance(root):
    assert (CHECKOUT / root).is_dir()
    assert find_crowded_folders(CHECKOUT / root) == {}


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize(
    "code",
    [
        "import gpuboost.model.files",
        "from gpuboost.model import files",
        "from gpuboost.model.files import save",
        "from ..model.files import save",
        "def lazy():\n    from gpuboost.model.files import save",
        "if TYPE_CHECKING:\n    from gpuboost.model.files import Header",
        "importlib.import_module('gpuboost.model.files')",
    ],
)
def test_a_breach_is_found_however_it_is_written(code, tmp_path):
    low, high = "gpuboost.data.rows", "gpuboost.model.files"
    write_files(tmp_path, {"gpuboost/data/rows.py": code, "gpuboost/model/files.py": f"import {low}"})

    graph = read_imports(tmp_path, "gpuboost")

    assert find_upward_imports(graph) == {(low, high)}
    assert set(find_cycle(graph)) == {low, high}


def test_an_import_of_a_test_module_is_found(tmp_path):
    write_files(tmp_path, {"tests/test_a.py": "from tests.test_b import TABLE", "tests/test_b.py": ""})

    assert find_imports_of_tests(read_imports(tmp_path, "tests")) == {("tests.test_a", "tests.test_b")}


def test_one_file_too_many_is_found(tmp_path):
    write_files(tmp_path, {f"full/{number}.py": "" for number in range(MAX_FILES)})
    write_files(tmp_path, {f"deep/crowded/{number}.cu": "" for number in range(MAX_FILES + 1)})

    assert find_crowded_folders(tmp_path) == {tmp_path / "deep/crowded": MAX_FILES + 1}
