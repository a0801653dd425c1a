"""A model with derived features takes the user's own columns, and is saved, evaluated and continued like any other."""

import dataclasses
import json
import pickle

import numpy as np
import pytest
import scipy.sparse

from gpuboost import Booster, Dataset, GPUBoostRegressor, cv, train
from gpuboost.data.derived.widening import widen
from gpuboost.data.input.schema import Schema
from gpuboost.data.input.tables import Table, read_table
from gpuboost.serving import row_widener
from gpuboost.utils.arrays import to_host
from tests.support.derived import (
    FRAME,
    INPUTS,
    NEW,
    NEW_Y,
    PAIR,
    Y,
    as_numbers,
    fit_derived,
    make_dataset,
)
from tests.support.helpers import assert_same_trees


def on_wide_table(booster, X, method="predict", **options):
    """What the same trees give as a model of plain columns."""
    schema = booster.model.schema
    plain = Booster(dataclasses.replace(booster.model, schema=Schema(None, schema.categories)), "cpu")
    return getattr(plain, method)(
        Table(widen(read_table(X, schema), schema).values, None, schema.categories), **options
    )


def test_it_has_the_user_s_own_columns(model):
    assert (model.n_features, model.feature_names) == (5, INPUTS)
    with pytest.raises(ValueError, match="X has 11 features, but the model is expecting 5"):
        model.predict(np.zeros((3, 11)))


def test_every_container_of_rows_gets_the_same_answers(model, monkeypatch):
    expected = on_wide_table(model, NEW)
    records = json.loads(json.dumps(NEW.astype(object).where(NEW.notna(), None).to_dict("records")))

    model.warm_up()
    for kernels in (row_widener._kernels, {}):
        monkeypatch.setattr(row_widener, "_kernels", kernels)
        np.testing.assert_array_equal(model.predict(NEW[INPUTS[::-1]]), expected)
        np.testing.assert_array_equal(model.predict(records), expected)
        np.testing.assert_array_equal(model.predict(records[:9]), expected[:9])
        np.testing.assert_array_equal(model.predict(NEW[:9]), expected[:9])
        np.testing.assert_array_equal([model.predict(record)[0] for record in records], expected)
    assert model.predict(NEW[:0]).shape == (0,)


@pytest.mark.parametrize("n_rows", [1, 300])
def test_leaves_and_ranges_of_rounds(model, n_rows):
    for method in ("apply", "predict"):
        found = getattr(model, method)(NEW[:n_rows], iteration_range=(2, 9))
        np.testing.assert_array_equal(found, on_wide_table(model, NEW[:n_rows], method, iteration_range=(2, 9)))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_arrays_on_any_device_and_in_blocks(device, is_sparse, dtype, monkeypatch, request):
    X = as_numbers(FRAME).astype(dtype)
    X[:3, 1] = 1e-42
    model = fit_derived(X, Y, n_estimators=5)
    expected = on_wide_table(model, X)
    monkeypatch.setattr("gpuboost.data.input.tables.BLOCK_BYTES", 1 << 15)
    monkeypatch.setattr("gpuboost.model.predictor.GPU_WORTHY_WALKS", 0)
    monkeypatch.setattr("gpuboost.model.predictor.STAND_IN_ROWS", 0)
    model.device = device
    given = [scipy.sparse.csr_array(X) if is_sparse else np.asfortranarray(X)]
    if device == "cuda" and not is_sparse:
        given.append(request.getfixturevalue("cuda").asarray(X))

    for rows in given:
        np.testing.assert_array_equal(to_host(model.predict(rows)), expected)
        np.testing.assert_array_equal(to_host(model.apply(rows)), on_wide_table(model, X, "apply"))


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
@pytest.mark.parametrize("name", ["model.json", "model.gpuboost"])
def test_files_and_pickles_keep_everything(name, strategy, tmp_path):
    model = fit_derived(FRAME, np.c_[Y, -Y], n_estimators=3, multi_strategy=strategy)
    model.model = dataclasses.replace(model.model, search={"tried": [{"name": "a / b", "loss": 0.5}]})
    model.save_model(tmp_path / name)

    for copy in (Booster.load(tmp_path / name), pickle.loads(pickle.dumps(model))):
        assert_same_trees(copy, model)
        assert (copy.model.names, copy.model.search) == (model.model.names, model.model.search)
        np.testing.assert_array_equal(copy.predict(NEW), model.predict(NEW))
        copy.save_model(tmp_path / f"again.{name}")
        assert (tmp_path / f"again.{name}").read_bytes() == (tmp_path / name).read_bytes()


def test_a_plain_model_s_file_and_pickle_say_nothing_of_them(tmp_path):
    plain = train(Dataset(FRAME, Y), n_estimators=2)
    plain.save_model(tmp_path / "model.json")

    document = json.loads((tmp_path / "model.json").read_text())

    assert document["version"] == 2
    assert document.keys().isdisjoint({"derived", "search", "has_vector_leaves"})
    assert b"search" not in pickle.dumps(plain)


def test_a_damaged_file_is_refused_or_harmless(model, tmp_path):
    path = tmp_path / "model.json"
    model.save_model(path)
    document = json.loads(path.read_text())
    document["derived"][4]["key_codes"] = [list(range(7)), list(range(4))]
    holders = [*document["derived"], *document["derived"][2]["terms"]]
    places = [(holder, key) for holder in holders for key in holder]
    places += [(document, "derived"), (document, "has_vector_leaves"), (document["derived"], 0)]
    places += [(document["derived"][4]["key_codes"], 1), (document["derived"][4]["key_codes"][0], 0)]
    complaints = []
    for holder, key in places:
        intact = holder[key]
        for damage in (None, -1, 99, 2**70, 0.5, "nan", [], [-1], {}, [[0], [0]]):
            holder[key] = damage
            path.write_text(json.dumps(document))
            try:
                loaded = Booster.load(path)
            except ValueError as error:
                complaints.append(str(error))
            else:
                assert np.isfinite(loaded.predict(NEW[:5])).all()
                assert len(set(loaded.model.names)) == 11
        holder[key] = intact

    assert all(complaint.startswith("Cannot read the model file") for complaint in complaints)
    assert len(complaints) > 8 * len(places)


def test_an_evaluation_set_has_the_user_s_own_columns(device):
    model = fit_derived(FRAME, Y, device, n_estimators=4, eval_set=[(NEW[INPUTS[::-1]], NEW_Y)])

    losses = model.evals_result()["validation_0"]["rmse"]

    assert losses[-1] == pytest.approx(np.sqrt(np.mean((model.predict(NEW) - NEW_Y) ** 2)), rel=1e-6)


def test_cross_validation_predicts_the_held_out_rows():
    assert np.corrcoef(cv(make_dataset(FRAME, Y), folds=3, n_estimators=20).predictions, Y)[0, 1] > 0.9


def test_continuing_on_the_same_rows_equals_one_long_fit(model, device):
    first = fit_derived(FRAME, Y, n_estimators=17)
    data = Dataset(FRAME, Y, keep_values=True, device=device)

    assert_same_trees(train(data, init_model=first, n_estimators=3, device=device), model)
    assert_same_trees(GPUBoostRegressor(n_estimators=3, device=device).fit(FRAME, Y, init_model=first).booster_, model)


def test_continuing_with_other_categories_leaves_the_first_trees_predictions(model, tmp_path):
    longer = GPUBoostRegressor(n_estimators=30).fit(NEW, NEW_Y, init_model=model, eval_set=[(FRAME, Y)])
    longer.save_model(tmp_path / "model.json")
    loaded = Booster.load(tmp_path / "model.json")

    for X in (FRAME, NEW):
        np.testing.assert_array_equal(loaded.predict(X, iteration_range=(0, 20)), model.predict(X))
    assert loaded.model.schema.labels(PAIR) == model.model.schema.labels(PAIR)
    assert np.std(loaded.predict(NEW) - NEW_Y) < np.std(model.predict(NEW) - NEW_Y) / 2
    assert longer.n_features_in_ == 5
    with pytest.raises(ValueError, match="X has 4 features, but the model to continue has 5"):
        train(Dataset(NEW[INPUTS[:4]], NEW_Y), init_model=model)
