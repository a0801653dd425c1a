"""Every kernel builds with NVRTC, for the oldest and the newest GPUs. None of this needs a driver."""

import re

import pytest

from gpuboost.backends.cuda import compiler
from gpuboost.backends.cuda.compiler import Unit, build, compile_unit, for_each, for_objective, for_values
from gpuboost.backends.cuda.layout import KERNEL_FOLDER
from gpuboost.backends.cuda.translate import translate
from gpuboost.formulas import losses
from gpuboost.objectives import OBJECTIVES

pytest.importorskip("cuda.bindings.nvrtc")

BY_OBJECTIVE = {for_objective("gradients.cu", loss) for loss in OBJECTIVES.values()}
BY_OBJECTIVE |= {for_each(link, ["double*", "i64"]) for link in (losses.apply_sigmoid, losses.apply_softmax)}
BY_VALUES = {for_values(file, itemsize) for file in ("binning.cu", "predict.cu") for itemsize in (4, 8)}
PLAIN = {Unit(path.name) for path in KERNEL_FOLDER.glob("*.cu")} - {
    Unit(unit.file) for unit in BY_OBJECTIVE | BY_VALUES
}
UNITS = sorted(BY_OBJECTIVE | BY_VALUES | PLAIN, key=repr)


@pytest.mark.parametrize("arch", ["sm_75", "sm_90", "sm_120"])
@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.file)
def test_every_kernel_compiles(unit, arch):
    names = re.findall(r"^KERNEL __launch_bounds__\(.*?\) (\w+)", (KERNEL_FOLDER / unit.file).read_text(), re.M)

    cubin = compile_unit(unit, arch)

    assert names
    assert all(f".text.{name}\0".encode() in cubin for name in names)


@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.file)
def test_no_instruction_rounds_differently_from_the_cpu(unit):
    ptx = compile_unit(unit, "sm_90", "PTX").decode()

    # Without a rounding mode, the assembler may fuse a multiply into an add.
    loose = r"\b(?:fma|mad)\.\S*f\d\d|\b(?:mul|add|sub)\.f\d\d|\S+\.(?:approx|ftz|full)\.\S+"
    screen = {"fma.rn.f32", "div.approx.f32"} if unit.file == "histogram.cu" else set()
    assert set(re.findall(loose, ptx)) == screen


def test_the_search_leaves_room_for_the_histogram_in_a_t4s_shared_memory(cuda):
    from gpuboost.backends.cuda.workspace import SEARCH_BYTES_PER_COLUMN

    ptx = compile_unit(Unit("histogram.cu"), "sm_75", "PTX").decode()

    static_bytes = sum(map(int, re.findall(r"\.shared .*\[(\d+)\];", ptx)))
    assert 0 < static_bytes <= (16 + 32) * SEARCH_BYTES_PER_COLUMN
    assert 16 * (2048 + SEARCH_BYTES_PER_COLUMN) <= 64 << 10


def test_a_cubin_is_compiled_once_for_each_architecture(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "_cache_folder", lambda: tmp_path)
    path = build(Unit("tiles.cu"), "sm_90")
    assert build(Unit("tiles.cu"), "sm_75") != path

    monkeypatch.setattr(compiler, "compile_unit", None)

    assert build(Unit("tiles.cu"), "sm_90").read_bytes().startswith(b"\x7fELF")


def test_a_compile_error_carries_the_log():
    with pytest.raises(RuntimeError, match=r"(?s)binning\.cu.*VALUE"):
        compile_unit(Unit("binning.cu"), "sm_90")


def test_the_translator_names_what_it_cannot_translate():
    def cube(x: float) -> float:
        return x**3

    with pytest.raises(NotImplementedError, match=r"cube.*x \*\* 3"):
        translate([cube])
