"""Labels, weights, query groups and base margins, as a fit sees them."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from gpuboost.backends import select_backend
from gpuboost.data.targets import read_targets
from gpuboost.utils.arrays import to_host

Y = np.arange(6.0)


def read(y=Y, device="cpu", **others):
    return read_targets(6, select_backend(device, 1), y, **others)


def test_rows_come_group_by_group_without_those_of_weight_0(device):
    targets = read(device=device, qid=list("zazmaz"), weight=[1, 2, 3, 0, 5, 6], base_margin=-Y)

    assert to_host(targets.rows).tolist() == to_host(targets.labels).tolist() == [0, 2, 5, 1, 4]
    assert to_host(targets.query_starts).tolist() == [0, 3, 5]
    assert to_host(targets.weights).tolist() == [1, 3, 6, 2, 5]
    assert to_host(targets.base_margin).tolist() == [[0, -2, -5, -1, -4]]


def test_groups_that_stand_together_keep_their_order_and_may_have_one_weight_each(device):
    targets = read(device=device, qid=[9, 9, 2, 5, 5, 5], weight=[3, 1, 2])

    assert targets.rows is None
    assert to_host(targets.weights).tolist() == [3, 3, 1, 2, 2, 2]


def test_a_selection_keeps_columns_groups_and_margins(device):
    backend, y = select_backend(device, 1), np.column_stack([Y, -Y])
    targets = read(y, device, qid=[0, 0, 1, 2, 2, 2], weight=Y + 1, base_margin=y * 2)

    part = targets.select(backend.put(np.array([1, 3, 5])), backend.put(np.array([1.0, 2, 1])))

    assert to_host(part.labels).tolist() == [[1, 3, 5], [-1, -3, -5]]
    assert to_host(part.base_margin).tolist() == [[2, 6, 10], [-2, -6, -10]]
    assert to_host(part.weights).tolist() == [2, 8, 6]
    assert to_host(part.query_starts).tolist() == [0, 1, 3]
    assert all(array.flags.c_contiguous for array in (targets.labels, part.labels, part.base_margin))


def test_frames_and_sparse_matrices_are_columns_of_labels():
    frame = pd.DataFrame({"a": pd.array([1, None, 0, 1, 1, 0], "Int64"), "b": Y > 2})

    np.testing.assert_array_equal(read(frame).labels, [[1, np.nan, 0, 1, 1, 0], Y > 2])
    np.testing.assert_array_equal(read(frame[["b"]]).labels, Y > 2)
    np.testing.assert_array_equal(read(scipy.sparse.eye_array(6, 2)).labels, np.eye(2, 6))


def test_the_labels_are_a_private_copy():
    y = np.asfortranarray(np.column_stack([Y, Y]))

    targets = read(y, base_margin=y)

    assert not any(np.shares_memory(y, array) for array in (targets.labels, targets.base_margin))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"y": np.ones((5, 2))}, r"y must have shape \(6,\) or \(6, n_columns\)"),
        ({"y": np.ones((6, 2, 2))}, "y must have shape"),
        ({"y": np.full((6, 2), np.nan)}, "only NaN"),
        ({"y": np.full((6, 3), np.inf)}, "infinity"),
        ({"y": pd.DataFrame({"a": Y, "b": "text"})}, "y must hold"),
        ({"qid": [1, 1, 2]}, "qid must have shape"),
        ({"qid": [1, 1, 2, 2, np.nan, 3]}, "qid contains NaN"),
        ({"qid": ["a", "a", None, "b", "b", "b"]}, "qid has missing"),
        ({"qid": [1, 1, 2, 2, 3, 3], "weight": [1, 2]}, "weight must have shape"),
        ({"base_margin": Y[1:]}, "base_margin must have shape"),
        ({"base_margin": Y * np.nan}, "base_margin contains NaN"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_targets(arguments, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        read(**arguments)


def test_a_query_takes_its_place_from_its_first_row_that_counts(device):
    targets = read(device=device, qid=list("abcbac"), weight=[0, 1, 1, 1, 1, 1])

    assert to_host(targets.rows).tolist() == [1, 3, 2, 5, 4]
