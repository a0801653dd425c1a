"""Boxes hold exactly the rows that reach their nodes."""

import dataclasses

import numpy as np
import pytest

from gpuboost import Booster
from gpuboost.analysis.rules.boxes import distinct_rows
from gpuboost.analysis.rules.paths import node_boxes
from tests.support.boxes import fit_messy, unseen_rows


@pytest.mark.parametrize("n_outputs", [1, 2])
@pytest.mark.slow
def test_the_leaves_as_chains_predict_as_the_model_does_after_a_save(n_outputs, tmp_path):
    booster = fit_messy(n_outputs)
    model, forest = booster.model, booster.model.forest
    boxes, box_of_node = node_boxes(forest, model.categories)
    leaves = np.flatnonzero(forest.nodes["left"] < 0)
    outputs = None if n_outputs == 1 else forest.tree_of_node[leaves] % n_outputs

    chains = boxes[box_of_node[leaves]].to_forest(forest.nodes["value"][leaves], forest.intercept, outputs)
    params = model.params | {"n_estimators": chains.n_rounds}
    Booster(dataclasses.replace(model, forest=chains, params=params)).save_model(tmp_path / "chains.json")

    X = unseen_rows()
    np.testing.assert_array_equal(Booster.load(tmp_path / "chains.json").predict(X), booster.predict(X))


def test_a_box_has_two_bounds_or_one_set_for_a_feature():
    model = fit_messy(max_depth=30).model
    boxes, box_of_node = node_boxes(model.forest, model.categories)

    assert boxes.sizes[0] == 0
    assert (box_of_node[model.forest.offsets[:-1]] == 0).all()
    assert boxes.sizes.max() <= 7
    for members in boxes.members:
        sides = boxes.conditions[members[members >= 0]][["feature", "is_right"]].tolist()
        assert len(set(sides)) == len(sides)


def test_a_forest_without_trees_has_no_boxes():
    model = fit_messy().model
    boxes, box_of_node = node_boxes(model.forest.rounds(0, 0), model.categories)
    assert len(boxes) == len(box_of_node) == boxes.to_forest(np.zeros(0), np.ones(1)).n_trees == 0


def test_distinct_rows_stay_apart_when_their_keys_exceed_64_bits():
    rows = np.random.default_rng(0).choice([-1, 0, 2**31 - 1], (3000, 7)).astype(np.int32)
    distinct, index = distinct_rows(rows)
    np.testing.assert_array_equal(distinct, np.unique(rows, axis=0))
    np.testing.assert_array_equal(distinct[index], rows)
