"""Rows keep their labels, in whatever order Dask gives them."""

import numpy as np
import pandas as pd
import pytest

from gpuboost import EvalSet, GPUBoostRegressor
from tests.support.partitioned_fits import LOOPBACK

distributed = pytest.importorskip("distributed")
dd = pytest.importorskip("dask.dataframe")

import dask  # noqa: E402

from gpuboost.dask import DaskGPUBoostRanker, DaskGPUBoostRegressor, predict  # noqa: E402
from gpuboost.dask.pairing import persist_together  # noqa: E402
from gpuboost.dask.placement import load  # noqa: E402

ROWS = np.arange(600.0)
FEATURES = ["row", "noise", "more", "key"]
FRAME = pd.DataFrame({"row": ROWS, "y": ROWS, "weight": ROWS + 1, "key": np.arange(600) * 7 % 40})
FRAME = FRAME.assign(**dict(zip(["noise", "more", "unused"], np.random.default_rng(0).random((3, 600)), strict=True)))
KEYS = pd.DataFrame({"key": range(40), "z": 1.0})
SHORT = {"n_estimators": 10, "learning_rate": 0.5, "max_depth": 4, "device": "cpu", "n_jobs": 1}
REORDERINGS = {
    "merge": lambda frame: frame.merge(dd.from_pandas(KEYS, npartitions=2), on="key"),
    "merge on disk": lambda frame: frame.merge(dd.from_pandas(KEYS, npartitions=5), on="key", shuffle_method="disk"),
    "shuffle on disk": lambda frame: frame.shuffle("key", shuffle_method="disk"),
    "sort with ties": lambda frame: frame.sort_values("key", shuffle_method="disk"),
    "index": lambda frame: frame.set_index("unused"),
    "unseeded function": lambda frame: frame.map_partitions(lambda part: part.sample(frac=1)),
}


@pytest.fixture(scope="module")
def client():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("distributed.comm.inproc.get_ip", lambda: "127.0.0.1")
        with (
            distributed.LocalCluster(n_workers=2, processes=False, **LOOPBACK | {"host": None}) as cluster,
            distributed.Client(cluster) as client,
        ):
            yield client


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Dask joins the more Parquet files into a partition, the fewer of their columns it reads."""
    folder = tmp_path_factory.mktemp("rows")
    for part in range(6):
        FRAME[part::6].to_parquet(folder / f"{part}.parquet", index=False)
    return dd.read_parquet(folder)


def loaded(client, *sets):
    def joined(partitions):
        return np.concatenate([np.asarray(partition.future.result()) for partition in partitions])

    return [[joined(field) for field in fields if field] for fields in load(client, sets)]


@pytest.mark.parametrize("name", REORDERINGS)
@pytest.mark.slow
def test_columns_of_one_frame_stay_paired_in_a_fit_a_score_and_a_prediction(client, files, name):
    frame = REORDERINGS[name](files)
    X = frame[FEATURES].fillna(0)

    model = DaskGPUBoostRegressor(**SHORT).fit(X, frame.y, frame.weight, eval_set=[(frame[FEATURES], frame.y)])

    assert model.to_local().score(FRAME[FEATURES], ROWS) > 0.99
    assert model.evals_result()["validation_0"]["rmse"][-1] < 20
    assert model.score(X, frame.y, sample_weight=frame.weight) == pytest.approx(
        model.to_local().score(FRAME[FEATURES], ROWS, ROWS + 1)
    )
    np.testing.assert_array_equal(
        np.sort(predict(model, X, base_margin=frame.y).compute()),
        np.sort(model.booster_.predict(FRAME[FEATURES], base_margin=ROWS)),
    )


def test_a_score_takes_the_margins_of_its_own_rows(client, files):
    frame = REORDERINGS["merge on disk"](files)
    model = DaskGPUBoostRegressor(**SHORT).fit(frame[["noise"]], frame.y, base_margin=frame.row, groups=frame.key)

    assert model.score(frame[["noise"]], frame.y, base_margin=frame.row) == pytest.approx(1)


def test_a_lazy_shuffle_brings_each_querys_rows_together(client, files):
    frame = files.assign(grade=(files.noise > 0.5) * 1).shuffle("key")

    model = DaskGPUBoostRanker(**SHORT).fit(frame[FEATURES], frame.grade, qid=frame.key)

    assert model.score(frame[FEATURES], frame.grade, qid=frame.key) > 0.99


def test_random_parts_of_a_shuffled_frame_stay_paired_and_apart(client, files):
    parts = REORDERINGS["shuffle on disk"](files).random_split([0.5, 0.5], random_state=0)

    sets = loaded(client, *(EvalSet(part[FEATURES], part.y, part.weight, part.key, -part.y) for part in parts))

    for X, *values in sets:
        np.testing.assert_array_equal(values, [X[:, 0], X[:, 0] + 1, X[:, 3], -X[:, 0]])
    assert sorted([*sets[0][1], *sets[1][1]]) == ROWS.tolist()


def test_columns_that_no_field_needs_are_not_read(client):
    asked = []

    def read(part, columns=None):
        asked.append(columns)
        return FRAME[part::2][columns or list(FRAME)]

    frame = dd.from_map(read, range(2), meta=FRAME[:0])
    with dask.config.set(scheduler="sync"):
        persist_together(None, [[frame[["row", "key"]], frame.y]])

    assert [sorted(columns) for columns in asked] == [["key", "row", "y"]] * 2


@pytest.mark.parametrize(
    ("name", "take"),
    [
        ("merge", lambda frame: (frame[FEATURES].values, frame.y.values)),
        ("merge on disk", lambda frame: (frame[FEATURES].values, frame.y.values)),
        ("shuffle on disk", lambda frame: (frame[FEATURES], frame.y.values)),
        ("shuffle on disk", lambda frame: (frame[FEATURES], ROWS)),
    ],
)
def test_fields_whose_orders_cannot_be_known_are_refused_until_the_frame_is_persisted(client, files, name, take):
    frame, model = REORDERINGS[name](files), DaskGPUBoostRegressor(**SHORT)
    model._adopt(GPUBoostRegressor(**SHORT).fit(FRAME[FEATURES], ROWS).booster_)

    for call in model.fit, model.score, lambda X, y: model.predict(X, base_margin=y):
        with pytest.raises(ValueError, match="different orders"):
            call(*take(frame))

    frame = frame.persist()
    ((X, y),) = loaded(client, EvalSet(frame[FEATURES].values, frame.y.compute()))
    np.testing.assert_array_equal(X[:, 0], y)


def test_arrays_are_taken_from_one_shuffle_or_from_shuffles_that_repeat(client):
    frame = dd.from_pandas(FRAME, npartitions=4)
    table, merged = REORDERINGS["shuffle on disk"](frame).values, frame.merge(dd.from_pandas(KEYS, npartitions=4))

    sets = loaded(client, EvalSet(table[:, :1], table[:, 1]), EvalSet(merged[FEATURES].values, merged.y))

    for X, y in sets:
        np.testing.assert_array_equal(X[:, 0], y)
