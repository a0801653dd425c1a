"""A formula may take a named tuple of arrays as one argument."""

from typing import NamedTuple

import numpy as np
import pytest

from gpuboost.backends import select_backend
from gpuboost.backends.cuda.compiler import compile_unit
from gpuboost.formulas.records import record
from gpuboost.utils.arrays import to_host
from gpuboost.utils.jit import formula

LINE = record("shift", "slope")


class Inputs(NamedTuple):
    lines: np.ndarray
    counts: np.ndarray


class Outputs(NamedTuple):  # Numba lays out a tuple of one type differently
    first: np.ndarray
    second: np.ndarray


@formula
def evaluate_line(index: int, inputs: Inputs) -> float:
    return inputs.lines[0].slope * inputs.counts[index] + inputs.lines[0].shift


@formula
def write_lines(index: int, inputs: Inputs, factor: float, outputs: Outputs) -> None:
    outputs.first[index] = evaluate_line(index, inputs)
    outputs.second[index] = factor * outputs.first[index]


def arguments_on(xp, counts):
    return Inputs(np.array([(3, 0.5)], LINE), counts), 2.0, Outputs(xp.zeros(6), xp.zeros((2, 3)))


def test_a_formula_reads_and_writes_the_fields(device):
    backend = select_backend(device, 1)
    with backend.active():
        arguments = arguments_on(backend.xp, backend.put(np.arange(6, dtype=np.int32)))
        backend.each(write_lines, 6, *arguments)
        first, second = map(to_host, arguments[-1])

    assert first.tolist() == [3, 3.5, 4, 4.5, 5, 5.5]
    assert second.tolist() == [[6, 7, 8], [9, 10, 11]]


def test_a_field_must_be_contiguous(device):
    backend = select_backend(device, 1)
    with backend.active(), pytest.raises(ValueError, match="C-ordered"):
        backend.each(write_lines, 6, *arguments_on(backend.xp, backend.put(np.arange(12, dtype=np.int32))[::2]))


def test_nvrtc_compiles_the_structs(cuda):
    pytest.importorskip("cuda.bindings.nvrtc")
    from gpuboost.backends.cuda.each import describe

    unit, values = describe(write_lines, 6, arguments_on(cuda, cuda.zeros(6, np.int32)))

    assert len(values) == 5
    assert b".text.each\0" in compile_unit(unit, "sm_90")
