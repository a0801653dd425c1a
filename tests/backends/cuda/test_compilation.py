"""Every kernel builds with NVRTC, for the oldest and the newest GPUs. None of this needs a driver."""

import re

import numpy as np
import pytest

from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cuda import compiler
from gpuboost.backends.cuda.compiler import (
    EACH_FILE,
    Unit,
    build,
    compile_unit,
    for_objective,
    for_prediction,
    for_values,
)
from gpuboost.backends.cuda.structs import KERNEL_FOLDER
from gpuboost.backends.cuda.translate import translate
from gpuboost.objectives import OBJECTIVES, make_objective
from gpuboost.serving.row_widener import warm_up_widening
from tests.support import vector_leaves
from tests.support.helpers import fit, make_table
from tests.support.losses import CASES, best_margins, every_function, margins_for, take_gradients
from tests.support.metric_cases import IN_XGBOOST, OTHERS, make_trace, measure

pytest.importorskip("cuda.bindings.nvrtc")

USUAL_ARCHITECTURE, OLDEST_AND_NEWEST = "sm_90", ["sm_75", "sm_120"]
PTX_ONLY = "compute_90"  # for a virtual architecture, NVRTC does not run the assembler
# Without a rounding mode, the assembler may fuse a multiply into an add.
LOOSE = r"\b(?:fma|mad)\.\S*f\d\d|\s(?:mul|add|sub)\.f\d\d|\S+\.(?:approx|ftz|full)\.\S+"

LOSSES = [*OBJECTIVES.values(), make_objective({"objective": every_function})]
BY_OBJECTIVE = {for_objective("grow/gradients.cu", loss) for loss in LOSSES}
BY_VALUES = {for_values("binning.cu", itemsize) for itemsize in (4, 8)}
BY_VALUES |= {
    for_prediction(file, *variant)
    for file in ("predict/by_row.cu", "predict/by_tree.cu")
    for variant in [(4, False, False), (4, True, True), (8, True, False)]
}
WITH_MACROS = {EACH_FILE} | {unit.file for unit in BY_OBJECTIVE | BY_VALUES}
FILES = {path.relative_to(KERNEL_FOLDER).as_posix() for path in KERNEL_FOLDER.rglob("*.cu")}
PLAIN = {Unit(file) for file in FILES - WITH_MACROS}
SEARCHING = [Unit("histograms/wide_levels.cu"), Unit("histograms/narrow_levels.cu"), Unit("histograms/allreduce.cu")]
PLAIN |= {Unit(unit.file, (("IS_COUNTING", "true"),)) for unit in SEARCHING}
UNITS = sorted(BY_OBJECTIVE | BY_VALUES | PLAIN, key=lambda unit: (unit.file, unit.macros))


@pytest.mark.parametrize(
    "arch", [USUAL_ARCHITECTURE, *(pytest.param(arch, marks=pytest.mark.slow) for arch in OLDEST_AND_NEWEST)]
)
@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.file)
def test_every_kernel_compiles(unit, arch):
    names = re.findall(r"^KERNEL __launch_bounds__\(.*?\) (\w+)", (KERNEL_FOLDER / unit.file).read_text(), re.M)

    cubin = compile_unit(unit, arch)

    assert names
    assert all(f".text.{name}\0".encode() in cubin for name in names)


@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.file)
def test_no_instruction_rounds_differently_from_the_cpu(unit):
    ptx = compile_unit(unit, PTX_ONLY, "PTX").decode()

    screen = {"div.approx.f32"} if unit in SEARCHING else set()
    assert set(re.findall(LOOSE, ptx)) == screen


@pytest.fixture
def launched_units(cuda, monkeypatch):
    """What a GPU would compile for the formulas that the CPU runs during a test."""
    from gpuboost.backends.cuda.each import describe

    units, run_on_cpu = set(), CpuBackend.each

    def on_device(value):
        if isinstance(value, tuple):
            return type(value)(*map(on_device, value))
        return cuda.asarray(value) if isinstance(value, np.ndarray) and not value.dtype.names else value

    def record(backend, kernel, count, *arguments):
        units.add(describe(kernel, count, list(map(on_device, arguments)))[0])
        run_on_cpu(backend, kernel, count, *arguments)

    monkeypatch.setattr(CpuBackend, "each", record)
    return units


def assert_compile_and_round_as_on_the_cpu(units):
    for unit in units:
        assert not re.findall(LOOSE, compile_unit(unit, PTX_ONLY, "PTX").decode()), unit
        assert b".text.each\0" in compile_unit(unit, OLDEST_AND_NEWEST[0])


@pytest.mark.slow
def test_every_formula_that_objectives_and_metrics_launch_compiles_and_rounds_as_on_the_cpu(launched_units):
    for case in CASES:
        take_gradients(
            case.params, case.y, margins_for(len(best_margins(case.params, case.y, qid=case.qid))), qid=case.qid
        )
    for name, params, y, n_outputs in IN_XGBOOST + OTHERS:
        measure(name, params, y, make_trace(n_outputs))

    assert len(launched_units) > 50
    assert_compile_and_round_as_on_the_cpu(launched_units)


def test_the_formula_of_derived_features_compiles_and_rounds_as_on_the_cpu(launched_units):
    warm_up_widening()

    assert {unit.formulas[0].__name__ for unit in launched_units} == {"widen_row"}
    assert_compile_and_round_as_on_the_cpu(launched_units)


def test_the_formulas_of_leaf_quantiles_and_of_copies_compile_and_round_as_on_the_cpu(launched_units):
    fit(*make_table(200, 3), objective="reg:absoluteerror", n_estimators=1, early_stopping_rounds=1)

    assert {"write_values", "weigh_digits", "add_bin_values"} <= {unit.formulas[0].__name__ for unit in launched_units}
    assert_compile_and_round_as_on_the_cpu(launched_units)


def test_the_formulas_of_vector_leaves_compile_and_round_as_on_the_cpu(launched_units):
    X, signal = make_table(200, 3)
    params = {"multi_strategy": "multi_output_tree", "n_estimators": 1}
    fit(X, signal > 0, objective="multi:softprob", subsample=0.5, **params)
    fit(X, signal, objective="reg:quantileerror", quantile_alpha=[0.2, 0.8], **params)

    units = [unit for unit in launched_units if unit.formulas[0].__module__.endswith("vector_formulas")]
    assert {"weigh_drawn_rows", "sum_by_leaf", "repeat_leaves"} <= {unit.formulas[0].__name__ for unit in units}
    assert_compile_and_round_as_on_the_cpu(units)


def test_the_formulas_that_predict_and_explain_vector_leaves_compile_and_round_as_on_the_cpu(launched_units):
    from gpuboost.backends.cuda.vector_leaves import add_leaf_vectors

    booster, rows = vector_leaves.vector_booster(), vector_leaves.X[:4]
    launched_units.clear()
    booster.shap_values(rows)
    add_leaf_vectors(CpuBackend(1), rows, booster.model.forest, np.zeros((4, 3)), None, range(5))

    assert {"add_vectors", "weigh_leaf"} <= {unit.formulas[0].__name__ for unit in launched_units}
    assert_compile_and_round_as_on_the_cpu(launched_units)


@pytest.mark.slow
def test_the_search_leaves_room_for_the_histogram_in_a_t4s_shared_memory(cuda):
    from gpuboost.backends.cuda.workspace import SEARCH_BYTES_PER_COLUMN

    ptx = compile_unit(Unit("histograms/wide_levels.cu"), "sm_75", "PTX").decode()

    static_bytes = sum(map(int, re.findall(r"\.shared .*\[(\d+)\];", ptx)))
    assert 0 < static_bytes <= (16 + 32) * SEARCH_BYTES_PER_COLUMN
    assert 16 * (2048 + SEARCH_BYTES_PER_COLUMN) <= 64 << 10


def test_a_cubin_is_compiled_once_for_each_architecture(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUBOOST_CACHE_DIR", str(tmp_path))
    path = build(Unit("histograms/tiles.cu"), "sm_90")
    assert build(Unit("histograms/tiles.cu"), "sm_75") != path

    monkeypatch.setattr(compiler, "compile_unit", None)

    assert build(Unit("histograms/tiles.cu"), "sm_90").read_bytes().startswith(b"\x7fELF")


def test_a_compile_error_carries_the_log():
    with pytest.raises(RuntimeError, match=r"(?s)binning\.cu.*VALUE"):
        compile_unit(Unit("binning.cu"), "sm_90")


def test_the_translator_names_what_it_cannot_translate():
    def cube(x: float) -> float:
        return x**3

    with pytest.raises(NotImplementedError, match=r"cube.*x \*\* 3"):
        translate([cube])
