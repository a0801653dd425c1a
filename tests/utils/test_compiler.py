"""The package's way through Numba's compiler gives the results of Numba's own, and leaves nothing behind."""

import gc
import itertools
import threading
from typing import NamedTuple

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError

from gpuboost.backends.cpu.runtime.reference import Reference
from gpuboost.utils.compiler import linking
from gpuboost.utils.jit import entry, inlined, inner


def compiled(function):
    return entry(function, cache=False)


def test_a_range_has_pythons_values():
    @compiled
    def list_range(start, stop, step, values):
        count = 0
        for value in range(start, stop, step):
            values[count] = value
            count += 1
        return count

    values = np.empty(20, np.int64)
    for bounds in itertools.product([-7, 0, 3, 9], [-7, 0, 3, 9], [-4, -1, 1, 3]):
        assert values[: list_range(*bounds, values)].tolist() == list(range(*bounds))


def test_division_by_a_constant_rounds_as_in_python():
    def divide(x):
        return x // 1, x % 1, x // 8, x % 8, x // 7, x % 7, x // -4, x % -4

    kernel = compiled(divide)
    for value in [*range(-17, 18), -(2**63) + 1, 2**63 - 1]:
        assert kernel(value) == divide(value)


def test_a_part_takes_any_narrow_integer_as_an_int():
    @inner
    def difference(first: int, second: int) -> int:
        return first - second

    assert compiled(lambda a, b: difference(a, b))(np.uint8(3), np.uint8(200)) == -197


@pytest.mark.parametrize("order", ["C", "F"])
def test_indices_reach_numpys_elements(order):
    def copy(source, target, first, second):
        line = source[first, second]
        target[first, second, -1] = line[0] + source[first][-1, np.uint8(2)] + len(line) + source[-1].size

    source, kernel = np.asarray(np.arange(60.0).reshape(3, 4, 5), order=order), compiled(copy)
    for indices in itertools.product([0, 2, -1, -3], [1, -2]):
        found, expected = np.zeros_like(source), np.zeros_like(source)
        kernel(source, found, *indices)
        copy(source, expected, *indices)
        np.testing.assert_array_equal(found, expected)


def test_packed_records_are_read_and_written():
    @compiled
    def add_up(records, index):
        records[0].total = records[index].total + records[-1].count + records.shape[0] + records.itemsize
        records[1] = records[0]

    records = np.array([(1, 0.5), (2, 1.5), (3, 2.5)], [("count", np.int8), ("total", np.float64)])
    add_up(records, -2)

    assert records.tolist() == [(1, 16.5), (1, 16.5), (3, 2.5)]


def test_a_type_that_widens_in_a_loop_is_numbas():
    def widen(values):
        first = second = third = 0
        for value in values:
            third, second, first = second, first, first + value
        return first, second, third

    ours, numbas, values = compiled(widen), numba.njit(widen), np.array([0.5, 1, 2], np.float32)

    assert ours(values) == numbas(values) == (3.5, 1.5, 0.5)
    assert ours.nopython_signatures == numbas.nopython_signatures


@pytest.mark.parametrize("kinds", [(np.float32, np.float32), (np.int32, np.float64), (np.uint8, np.int64)])
def test_builtins_have_numbas_types_and_results(kinds):
    def mix(a, b):
        bits = np.float32(a).view(np.int32)
        return min(a, b), max(a, b, a), int(b == b and b), bits, a in (b, b + b), a not in (1, 2), a**3

    ours, numbas = compiled(mix), numba.njit(mix)
    values = [0, 1, 2, 200] + ([np.nan, -0.0] if kinds[0] is np.float32 else [])
    for a, b in itertools.product(values, repeat=2):
        arguments = kinds[0](a), kinds[1](b)
        assert repr(ours(*arguments)) == repr(numbas(*arguments))
    assert ours.nopython_signatures == numbas.nopython_signatures


@pytest.mark.parametrize("large_part", [0, 10**6])
def test_parts_are_linked_whether_or_not_they_have_object_files(large_part, monkeypatch):
    monkeypatch.setattr(linking, "LARGE_PART", large_part)
    double = inner(lambda x: 2 * x)
    plus_one = inlined(lambda x: double(x) + 1)
    both = inner(lambda x: plus_one(x) * double(x))

    assert compiled(lambda x: both(x) + double(x))(3) == 48
    assert compiled(lambda x: plus_one(x) + both(x))(3) == 49


def test_an_error_in_a_part_reaches_python():
    pick = inner(lambda pair, index: pair[index])
    kernel = compiled(lambda index: pick((5, 6), index))

    assert kernel(1) == 6
    with pytest.raises(IndexError):
        kernel(2)


def test_a_failure_leaves_no_thread_and_the_garbage_collector_on(monkeypatch):
    monkeypatch.setattr(linking, "LARGE_PART", 0)
    double = inner(lambda x: 2 * x)
    threads = set(threading.enumerate())

    with pytest.raises(TypingError, match="absent"):
        compiled(lambda x: double(x).absent)(3)

    assert set(threading.enumerate()) <= threads
    assert gc.isenabled()


def test_a_kernel_compiles_where_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)

    assert compiled(lambda x: x + 1)(1) == 2


class Pair(NamedTuple):
    count: int
    table: np.ndarray


class Fields(NamedTuple):
    is_set: bool
    pair: Pair
    strided: np.ndarray
    is_clear: bool


def test_a_reference_gives_each_field_of_its_tuple():
    @compiled
    def read(it):
        return it.is_set, it.pair.count, it.pair.table[1, 2], it.pair.table.shape, it.strided[-1], it.is_clear

    table = np.arange(6, dtype=np.float32).reshape(2, 3)

    assert read(Reference(Fields(True, Pair(-7, table), table[:, 1], False))) == (True, -7, 5, (2, 3), 4, False)
    assert read(Reference(Fields(False, Pair(1, table + 1), table[0], True))) == (False, 1, 6, (2, 3), 2, True)
