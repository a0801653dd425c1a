"""The append-only form in which `Checkpoint` saves while a fit runs."""

import contextlib
import itertools
import os

import numpy as np
import pandas as pd
import pytest

from gpuboost import Booster, Dataset, train
from gpuboost.callbacks import Callback, Checkpoint
from gpuboost.model.file import LOG_START

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"x": RNG.normal(size=300), "town": RNG.choice(list("abcdefghijkl"), 300)})
Y = FRAME["x"].to_numpy() + 2 * FRAME["town"].isin(list("adgk")).to_numpy()
HEAD = len(LOG_START) + 8


class After(Callback):
    def __init__(self, act):
        self.act = act

    def after_round(self, progress):
        self.act(progress)


def fit(path, act, y=Y, interval=1, n_estimators=7, **params):
    data = Dataset(FRAME, y)
    callbacks = [Checkpoint(path, interval), After(act)]
    return train(data, n_estimators=n_estimators, max_depth=3, eval_set=data, callbacks=callbacks, **params)


def saved(booster, path):
    booster.save_model(path)
    return path.read_bytes()


def logs(path, **params):
    contents = []
    fit(path, lambda _: contents.append(path.read_bytes()), **params)
    return contents


@pytest.mark.parametrize("kind", ["plain", "vector leaves", "continued"])
@pytest.mark.parametrize("name", ["fit.json", "fit.gpuboost"])
def test_the_log_always_holds_the_model_so_far_and_ends_as_an_ordinary_file(kind, name, tmp_path):
    path, scratch, expected = tmp_path / name, tmp_path / f"other-{name}", []
    params = {}
    if kind == "vector leaves":
        params = {"y": np.stack([Y, -Y], axis=1), "multi_strategy": "multi_output_tree"}
    elif kind == "continued":  # from a model with other categories
        params = {"init_model": train(Dataset(FRAME.replace("a", "z"), Y), n_estimators=3, max_depth=3)}

    def compare(progress):
        if progress.iteration % 2:
            expected.append(saved(progress.booster(), scratch))
            assert saved(Booster.load(path), scratch) == expected[-1]

    fit(path, compare, interval=2, **params)

    assert len(expected) >= 3
    assert path.read_bytes() == expected[-1]


def test_a_save_writes_only_its_own_rounds(tmp_path):
    contents = logs(tmp_path / "fit.json", n_estimators=40)

    assert all(later[HEAD:].startswith(earlier[HEAD:]) for earlier, later in itertools.pairwise(contents))
    assert np.diff([len(content) for content in contents]).max() < 1500


def test_a_save_that_was_cut_off_does_not_count_and_the_fit_resumes(tmp_path):
    path = tmp_path / "fit.json"
    before, after = logs(path)[2:4]

    for stop in [*range(len(before), len(after), 97), len(after)]:
        path.write_bytes(before + after[len(before) : stop])
        assert Booster.load(path).n_rounds == 3
    resumed, whole = fit(path, id, init_model=path), fit(path, id)

    assert saved(resumed, path) == saved(whole, path)


def test_a_damaged_log_is_refused(tmp_path):
    path = tmp_path / "fit.json"
    content = logs(path, n_estimators=3)[-1]

    for stop in range(len(LOG_START), len(content), 53):
        path.write_bytes(content[:stop])
        with pytest.raises(ValueError, match="truncated or corrupt"):
            Booster.load(path)
    for place in [*range(len(LOG_START), HEAD + 8), *range(len(content) - 900, len(content), 7)]:
        path.write_bytes(content[:place] + b"\xf0" + content[place + 1 :])
        with contextlib.suppress(ValueError):  # a changed number may still be a valid one
            assert Booster.load(path).predict(FRAME[:5]).shape == (5,)


@pytest.mark.parametrize(
    "meddle", [os.remove, lambda path: path.write_text("other"), lambda path: os.link(path, f"{path}2")]
)
def test_a_file_that_someone_else_has_changed_is_written_anew(meddle, tmp_path):
    path = tmp_path / "fit.json"

    def act(progress):
        assert Booster.load(path).n_rounds == progress.iteration + 1
        if progress.iteration == 2:
            meddle(path)

    fit(path, act)

    assert [Booster.load(other).n_rounds for other in sorted(tmp_path.iterdir())] in ([7], [7, 3])
