"""Lists of numbers have the bytes that Python's own encoder gives them."""

import json

import numpy as np
import pytest

from gpuboost.model.json_numbers import encode_list

RNG = np.random.default_rng(0)
SIZE = 20_000


def with_neighbours(values):
    return np.concatenate([values, np.nextafter(values, 0), np.nextafter(values, np.inf)])


LISTS = {
    "none": np.empty(0),
    "zeros": np.zeros(3),
    "extremes": np.array([0.0, -0.0, 5e-324, 2.2250738585072014e-308, 1.7976931348623157e308, 1e23, 2.0**53 + 2]),
    "any size": RNG.normal(size=SIZE) * 10.0 ** RNG.integers(-30, 22, SIZE),
    "few digits": with_neighbours(RNG.integers(10 ** RNG.integers(1, 17, SIZE)) / 10.0 ** RNG.integers(0, 23, SIZE)),
    "few bits": RNG.integers(2 ** RNG.integers(1, 54, SIZE)) * 2.0 ** RNG.integers(-70, 10, SIZE),
    "powers of two": with_neighbours(2.0 ** np.arange(-100, 70)),
    "powers of ten": with_neighbours(np.array([float(f"1e{exponent}") for exponent in range(-30, 25)])),
    "integers": np.append(RNG.integers(-1, 5000, SIZE), 2**31 - 1).astype(np.int32),
}


@pytest.mark.parametrize("name", LISTS)
def test_a_list_is_written_as_by_json(name):
    expected = json.dumps(LISTS[name].tolist(), separators=(",", ":")).encode()

    assert b"".join(encode_list(LISTS[name])).split(b",") == expected.split(b",")
