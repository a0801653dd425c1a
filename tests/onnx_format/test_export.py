"""ONNX Runtime gives an exported model's own answers."""

import dataclasses
import sys
from pathlib import Path

import numpy as np
import pytest

from gpuboost import Booster, Dataset, GPUBoostClassifier, GPUBoostRegressor, train
from gpuboost.data.input.schema import Schema
from gpuboost.objectives import OBJECTIVES
from gpuboost.trees.forest import NODE, CategorySet, Forest, pool_sets
from tests.support import vector_leaves
from tests.support.helpers import make_table

onnx = pytest.importorskip("onnx")
ort = pytest.importorskip("onnxruntime")
pd = pytest.importorskip("pandas")
version_1 = pytest.importorskip("tests.version_1.make")

QUICK = {"n_estimators": 5, "max_depth": 4, "learning_rate": 0.5, "device": "cpu", "n_jobs": 1}
X, SIGNAL = make_table(300, 4, missing=0.1)
X = X.astype(np.float64)
TYPES = {"double": np.float64, "float": np.float32, "int64": np.int64, "uint64": np.uint64}


def as_input(column, type_name):
    """Converts a column as the guide says to."""
    if type_name == "string":
        return column.astype(object).fillna("").astype(str).to_numpy(object)
    if column.dtype.kind == "M":
        column = column - pd.Timestamp(0, tz=column.dt.tz)
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(microseconds=1)
    return np.asarray(column, TYPES[type_name])


def run(proto, rows, **more):
    onnx.checker.check_model(proto, full_check=True)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(proto.SerializeToString(), options)
    if isinstance(rows, np.ndarray):
        feed = {"X": rows}
    else:
        inputs = zip(session.get_inputs(), rows.items(), strict=False)
        feed = {info.name: as_input(column, info.type[len("tensor(") : -1]) for info, (_, column) in inputs}
    return session.run(None, feed | more)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-12, strict=True)


def assert_matches(model, rows, **options):
    outputs = run(model.to_onnx(**options), rows)
    if isinstance(model, GPUBoostClassifier):
        assert outputs[0].tolist() == model.predict(rows).tolist()
        assert_close(outputs[1], model.predict_proba(rows))
    else:
        (prediction,) = outputs
        assert_close(prediction, model.predict(rows))


def hard_rows(booster, dtype=np.float64):
    """Rows of thresholds, their neighbours, and values that are not finite."""
    rng, nodes = np.random.default_rng(0), booster.model.forest.nodes
    columns = []
    for feature in range(booster.n_features):
        cuts = np.append(nodes["threshold"][nodes["feature"] == feature], 0).astype(dtype)
        values = [cuts, np.nextafter(cuts, dtype(np.inf)), np.nextafter(cuts, dtype(-np.inf))]
        columns.append(rng.choice(np.concatenate([*values, [np.nan, np.inf, -np.inf, -0.0]], dtype=dtype), 1000))
    return np.column_stack(columns)


def with_forest(forest, names, categories):
    blank = train(Dataset(X, SIGNAL, device="cpu"), **QUICK | {"n_estimators": 0}).model
    return Booster(dataclasses.replace(blank, forest=forest, schema=Schema(names, categories)), "cpu", 1)


def random_forest(n_trees, features, sets):
    """Full trees of depth 3, whose splits draw from `features` and, unless it is empty, from `sets`."""
    rng, index = np.random.default_rng(0), np.tile(np.arange(15), n_trees)
    nodes, is_split = np.zeros(len(index), NODE), index < 7
    nodes["feature"] = np.where(is_split, rng.choice(features, len(nodes)), -1)
    nodes["left"] = np.where(is_split, 2 * index + 1, -1)
    nodes["set"] = np.where(is_split, rng.integers(0, len(sets), len(nodes)), -1) if len(sets) else -1
    nodes["threshold"] = is_split * (nodes["set"] < 0) * rng.normal(size=len(nodes))
    nodes["default_left"] = is_split * rng.integers(0, 2, len(nodes))
    nodes["value"], nodes["cover"] = rng.normal(size=len(nodes)), 1
    pooled = pool_sets(nodes, lambda key: CategorySet.of(sets[key], False))
    return Forest(nodes, 15 * np.arange(n_trees + 1), np.ones(1), pooled)


@pytest.mark.parametrize("name", OBJECTIVES)
def test_every_objective_matches_at_thresholds_and_on_missing_and_infinite_values(name):
    objective = OBJECTIVES[name]
    is_binary = "logi" in name or objective.is_ranking
    y = np.digitize(SIGNAL, [-1, 1]) if objective.is_softmax else SIGNAL > 0 if is_binary else np.exp(SIGNAL / 2)
    qid = np.arange(len(X)) // 10 if objective.is_ranking else None
    booster = train(Dataset(X, y, qid=qid, device="cpu"), objective=name, **QUICK)
    rows = hard_rows(booster)

    outputs, expected = run(booster.to_onnx(), rows), booster.predict(rows)

    assert len(np.unique(booster.predict(rows, output_margin=True))) > 20
    if objective.predicts_class:
        np.testing.assert_array_equal(outputs[0], expected)
    else:
        assert_close(outputs[1][:, 1] if name == "binary:logistic" else outputs[-1], expected)


def test_float32_inputs_match_next_to_thresholds():
    model = GPUBoostRegressor(**QUICK).fit(X, SIGNAL)

    assert_matches(model, hard_rows(model.booster_, np.float32), dtype="float32")


def test_tiny_probabilities_keep_their_digits():
    model = GPUBoostRegressor(objective="reg:logistic", base_score=1e-30, **QUICK | {"n_estimators": 0})
    model.fit(X, SIGNAL > 0)

    np.testing.assert_allclose(run(model.to_onnx(), X)[0], model.predict(X), rtol=1e-10)


def test_quantiles_are_uncrossed_in_the_order_of_their_alphas():
    model = GPUBoostRegressor(objective="reg:quantileerror", quantile_alpha=[0.55, 0.45, 0.5], **QUICK).fit(X, SIGNAL)

    assert (model.predict(X) != model.predict(X, output_margin=True)).any()
    assert_matches(model, X)


def test_several_targets_and_several_labels_match():
    targets = np.column_stack([SIGNAL, -SIGNAL, SIGNAL**2 - 1])

    assert_matches(GPUBoostRegressor(**QUICK).fit(X, targets), X)
    assert_matches(GPUBoostRegressor(objective="count:poisson", **QUICK).fit(X, abs(targets)), X)
    assert_matches(GPUBoostClassifier(**QUICK).fit(X, targets > 0), X)


@pytest.mark.parametrize(
    "classes",
    [
        np.array(["no", "sí"]),
        np.array(["a", "b", "c"], object),
        np.array([False, True]),
        np.array([-5, 7, 100], np.int8),
        np.array([3, 2**62 + 1], object),
        np.array([1.0, 4.0], np.float32),
    ],
    ids=str,
)
def test_a_classifier_gives_its_own_labels(classes):
    y = classes[np.digitize(SIGNAL, [0, 1][: len(classes) - 1])]

    assert_matches(GPUBoostClassifier(**QUICK).fit(X, y), X)


def test_softmax_on_two_classes_matches():
    assert_matches(GPUBoostClassifier(objective="multi:softmax", **QUICK).fit(X, SIGNAL > 0), X)


@pytest.mark.parametrize("y", [SIGNAL > 0, np.column_stack([SIGNAL > 0, SIGNAL > 1])], ids=["binary", "multi-label"])
def test_a_custom_objective_gives_margins_or_a_classifiers_probabilities(y):
    def squared_error(y_true, margin):
        return margin - (2.0 * y_true - 1), np.ones_like(margin)

    assert_matches(GPUBoostRegressor(objective=squared_error, **QUICK).fit(X, y), X)
    assert_matches(GPUBoostClassifier(objective=squared_error, **QUICK).fit(X, y), X)


@pytest.mark.parametrize("is_fitted_with_one", [False, True])
@pytest.mark.parametrize("shape", [(300,), (300, 2)])
def test_a_base_margin_is_an_input_on_request(is_fitted_with_one, shape):
    offsets, y = np.random.default_rng(0).normal(size=shape), np.resize(abs(SIGNAL), shape)
    model = GPUBoostRegressor(objective="count:poisson", **QUICK)
    model.fit(X, y, base_margin=offsets if is_fitted_with_one else None)

    (prediction,) = run(model.to_onnx(base_margin=True), X, base_margin=offsets)

    assert_close(prediction, model.predict(X, base_margin=offsets))
    assert_matches(model, X)


def mixed_frame(seed, n_levels):
    """A column of every kind, and labels that depend on each."""
    rng = np.random.default_rng(seed)
    draws = rng.integers(0, n_levels, (9, 600))
    frame = pd.DataFrame(
        {
            "size (m²)": draws[0] / 7,
            "town": np.array(["Zürich", "None", "nan", "a\0b", "東京", "Pune"], object)[draws[1]],
            "grade": pd.Categorical.from_codes(draws[2], list("fedcba"), ordered=True),
            "postcode": np.array([0, 0.1, -3, 2**24 + 1, np.inf, 9])[draws[3]],
            "id": -(2**62) + draws[4],
            "hash": np.uint64(2**64 - 10) + draws[5].astype(np.uint64),
            "sold": pd.Timestamp("2024-05-01", tz="Europe/Oslo") + pd.to_timedelta(draws[6], "us"),
            "wait": pd.to_timedelta(draws[7], "ns"),
            "is_new": draws[8] % 2 == 0,
            "blank": pd.Series([None] * 600, dtype=object),
        }
    )
    for name in ("size (m²)", "town", "grade", "postcode", "sold", "wait"):
        frame[name] = frame[name].mask(rng.random(600) < 0.1)
    return frame, (draws % 2).sum(axis=0)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_each_named_column_is_an_input_of_its_own_kind_with_missing_and_unseen_values(dtype):
    model = GPUBoostRegressor(categorical_features=["postcode", "id", "hash"], **QUICK | {"n_estimators": 30})
    model.fit(*mixed_frame(0, 5))
    rows = mixed_frame(1, 6)[0].astype({"size (m²)": dtype})
    rows.loc[rows["postcode"] == 0, "postcode"] = -0.0

    inputs = model.to_onnx(dtype=dtype).graph.input

    assert (model.feature_importances_[:-1] > 0).all()
    assert [info.name for info in inputs] == list(rows)
    types = [onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type) for info in inputs]
    assert types[:-1] == [dtype, object, object, "f8", "i8", "u8", "f8", "f8", dtype]
    for batch in (rows, rows[:1], rows[:0]):
        assert_matches(model, batch, dtype=dtype)


def test_a_matrix_may_hold_categories_and_unused_columns():
    rows = np.column_stack([np.ones(len(X)), np.round(2 * X)])

    for marked in (None, [1, 4]):
        model = GPUBoostRegressor(categorical_features=marked, **QUICK).fit(rows, SIGNAL)
        assert_matches(model, np.concatenate([rows, rows + 0.5, rows * 3]))


def test_unnamed_columns_with_text_get_an_input_each():
    rows = pd.DataFrame({0: X[:, 0], 1: np.where(SIGNAL > 1, "high", "low")})
    model = GPUBoostRegressor(**QUICK).fit(rows.to_numpy(), SIGNAL)

    assert [info.name for info in model.to_onnx().graph.input] == ["f0", "f1"]
    assert_matches(model, rows)


def test_an_output_gives_way_to_a_column_of_its_name():
    rows = pd.DataFrame(X, columns=["label", "label_", "constant_4", "X"])
    model = GPUBoostClassifier(**QUICK).fit(rows, SIGNAL > 0)

    assert [info.name for info in model.to_onnx().graph.output] == ["label__", "probabilities"]
    assert_matches(model, rows)


@pytest.mark.parametrize(
    "params", [{"n_estimators": 0}, {"gamma": 1e9, "base_score": [0, 1, 2]}, {"gamma": 12}], ids=str
)
def test_models_without_trees_or_with_trees_of_one_leaf_match(params):
    rows = pd.DataFrame(X).add_prefix("x").assign(x0=np.where(X[:, 0] > 0, "up", "down"))
    model = GPUBoostClassifier(**QUICK | params).fit(rows, np.digitize(SIGNAL, [-1, 1]))
    sizes = np.diff(model.booster_.model.forest.offsets)

    assert (sizes == 1).any() == ("gamma" in params)
    assert (sizes > 1).any() == (params.get("gamma") == 12)
    assert_matches(model, rows)


def test_thousands_of_trees_match():
    booster = with_forest(random_forest(3000, range(4), []), None, [None] * 4)

    assert_matches(booster, hard_rows(booster))


@pytest.mark.parametrize("n_categories", [1, 2, 5, 29, 30, 31, 64, 200])
def test_any_sets_match_also_empty_and_full_ones(n_categories):
    rng = np.random.default_rng(0)
    sets = rng.random((41, n_categories)) < np.linspace(0, 1, 41)[:, None]
    booster = with_forest(random_forest(60, [0, 1], sets), None, [np.arange(float(n_categories))] * 2)

    assert_matches(booster, rng.choice([np.nan, *range(-1, n_categories + 1)], (1000, 2)))


def test_subtrees_that_differ_only_in_where_missing_values_go_stay_apart():
    """ONNX Runtime merges membership tests whose subtrees look alike to it."""
    nodes = np.zeros(9, NODE)
    nodes["feature"], nodes["left"] = [0, 0, 1, -1, 1, -1, -1, -1, -1], [1, 3, 5, -1, 7, -1, -1, -1, -1]
    nodes["set"], nodes["default_left"] = [0, 1, *[-1] * 7], [1, 1, 1, 0, 0, 0, 0, 0, 0]
    nodes["value"] = [0, 0, 0, 5, 0, 1, 2, 1, 2]
    sets = tuple(CategorySet.of(np.arange(4) == code, False) for code in (0, 1))
    booster = with_forest(Forest(nodes, np.array([0, 9]), np.zeros(1), sets), None, [np.arange(4.0), None])

    assert_matches(booster, np.array([[code, x] for code in range(5) for x in (-1, 1, np.nan)]))


def test_nested_sets_of_many_categories_make_a_small_file():
    rng, names = np.random.default_rng(0), np.array([f"user {index:05}" for index in range(5000)], object)
    sets = [order < cut for order in (rng.random(5000), rng.random(5000)) for cut in np.linspace(0, 1, 100)]
    booster = with_forest(random_forest(300, [0, 1], sets), ["buyer", "seller"], [names, names])
    rows = pd.DataFrame(rng.choice([*names, *[None, "new"] * 300], (3000, 2)), columns=["buyer", "seller"])

    assert booster.to_onnx().ByteSize() < 1_000_000  # lists of members would take 20 MB
    assert_matches(booster, rows)


def test_a_fit_on_many_categories_matches():
    rng = np.random.default_rng(0)
    users = rng.integers(0, 800, 8000)
    rows = pd.DataFrame({"user": [f"u{user}" for user in users], "x": rng.normal(size=len(users))})
    y = np.digitize(rng.normal(size=800)[users] + rows["x"] / 3, [-0.5, 0.5])
    model = GPUBoostClassifier(**QUICK | {"n_estimators": 20}).fit(rows[:6000], y[:6000])

    assert_matches(model, rows[6000:].replace({"u1": "new", "u2": None}))


@pytest.mark.parametrize("name", version_1.cases())
def test_a_version_1_file_matches(name):
    rows = version_1.cases()[name][0]
    estimator = GPUBoostClassifier() if name == "multiclass" else GPUBoostRegressor()
    estimator.load_model(Path(version_1.__file__).with_name(f"{name}.json"))
    if name == "categories":  # its file has "1.0" and "2.0"
        rows = rows.assign(mixed=version_1.cycle(["1", "2.0", "other", "3"]))
    elif name != "times":  # their files have no names
        rows = rows.toarray() if name == "sparse" else rows.to_numpy()

    assert_matches(estimator, rows)


def test_a_compressed_model_matches():
    model = GPUBoostRegressor(**QUICK).fit(X, SIGNAL).compress(X, SIGNAL, (X, SIGNAL), tolerance=0.3)

    assert_matches(model, hard_rows(model.booster_))


def test_a_model_from_xgboost_matches(xgb):
    rows = pd.DataFrame(X).add_prefix("x").assign(x0=pd.Categorical(np.round(X[:, 0])).rename_categories(str))
    theirs = xgb.XGBClassifier(n_estimators=5, n_jobs=1, enable_categorical=True).fit(rows, SIGNAL > 0)

    assert_matches(GPUBoostClassifier.from_xgboost(theirs), rows)


@pytest.mark.parametrize("params", [{}, {"zero_as_missing": True}], ids=str)
def test_a_model_from_lightgbm_matches(params):
    lgb = pytest.importorskip("lightgbm")
    data = lgb.Dataset(np.column_stack([X[:, :3].round(1), SIGNAL.round() % 5]), SIGNAL, categorical_feature=[3])
    booster = Booster.from_lightgbm(lgb.train({"verbose": -1, "num_threads": 1} | params, data, 10))

    assert_matches(booster, np.column_stack([hard_rows(booster)[:, :3], np.arange(1000) % 16 / 2 - 1]))


def test_a_path_gets_the_graph_that_is_returned(tmp_path):
    proto = GPUBoostRegressor(**QUICK).fit(X, SIGNAL).to_onnx(tmp_path / "model.onnx")

    assert onnx.load(tmp_path / "model.onnx") == proto
    assert {node.domain for node in proto.graph.node} == {"", "ai.onnx.ml"}


def test_the_reference_implementation_of_onnx_agrees():
    from onnx.reference import ReferenceEvaluator

    rows = pd.DataFrame({"x": X[:, 0], "town": np.array(list("abcd"), object)[SIGNAL.astype(int) % 4]})
    model = GPUBoostClassifier(**QUICK).fit(rows, SIGNAL > 0)

    outputs = ReferenceEvaluator(model.to_onnx()).run(None, {name: rows[name].to_numpy() for name in rows})

    assert_close(outputs[1], model.predict_proba(rows))


@pytest.mark.parametrize(
    ("columns", "classes", "complaint"),
    [
        ({"": [0, 1]}, [0, 1], "distinct column names that are not empty, unlike ''"),
        ({1: [0, 1], "1": [0, 1]}, [0, 1], "distinct column names .* '1'"),
        ({"id": pd.Categorical([2**70, 2**70 + 1])}, [0, 1], "IDs in column 'id'"),
        ({"town": pd.Series(["a", "\ud800"], dtype=object)}, [0, 1], "column 'town'.* not valid Unicode"),
        ({"x": [0, 1]}, np.array(["2020-01", "2021-01"], "M8[ns]"), "classes such as .*2021"),
        ({"x": [0, 1]}, np.array([1, 2**70], object), "classes such as 1180"),
    ],
)
def test_what_onnx_cannot_hold_is_refused_by_name(columns, classes, complaint, tmp_path):
    rows = pd.concat([pd.DataFrame(columns)] * 10)
    model = GPUBoostClassifier(**QUICK).fit(rows, np.tile(classes, 10))

    with pytest.raises(ValueError, match=complaint):
        model.to_onnx(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_another_dtype_and_an_oversized_model_are_refused(monkeypatch):
    model = GPUBoostRegressor(**QUICK).fit(X, SIGNAL)

    with pytest.raises(ValueError, match="dtype must be 'float64' or 'float32', not 'float16'"):
        model.to_onnx(dtype="float16")
    monkeypatch.setattr("gpuboost.onnx_format.exporting.MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="2 GiB"):
        model.to_onnx()


def test_without_onnx_the_error_says_what_to_install(monkeypatch):
    model = GPUBoostRegressor(**QUICK).fit(X, SIGNAL)
    for name in [name for name in sys.modules if name.startswith("gpuboost.onnx_format")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "onnx", None)

    with pytest.raises(ImportError, match="to_onnx needs the package onnx"):
        model.to_onnx()


@pytest.mark.parametrize(("n_outputs", "n_trees"), [(3, 0), (3, 1), (3, 5), (500, 5), (1100, 2)])
def test_vector_leaves_store_each_tree_once(n_outputs, n_trees):
    booster, rows = vector_leaves.vector_booster(n_outputs, n_trees), vector_leaves.X.astype(np.float64)

    proto = booster.to_onnx()

    roots = [field.ints for node in proto.graph.node for field in node.attribute if field.name == "tree_roots"]
    assert sum(map(len, roots)) == n_trees
    assert_close(run(proto, rows)[0], booster.predict(rows))
    assert run(proto, rows[:0])[0].shape == (0, n_outputs)
