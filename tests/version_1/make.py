"""How gpuboost 0.1.0 (commit 2c3ff3b) wrote the files here. Never write them again: they stand for users' files."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse

from gpuboost import GPUBoostClassifier, GPUBoostRegressor, TreeLassoRegressor

N_ROWS = 120
STEPS = np.arange(N_ROWS)
WAVE = STEPS * 37 % 101 / 10 - 5
HOURS = pd.Series(pd.date_range("2021-03-01", periods=N_ROWS, freq="h"))


def cycle(values: list[object]) -> pd.Series:
    return pd.Series([values[step % len(values)] for step in STEPS], dtype=object)


def cases() -> dict[str, tuple[object, object, dict[str, object], list[object]]]:
    """For each file: X, y, parameters, and the tables to predict."""
    categories = pd.DataFrame(
        {
            "town": cycle(["Lima", "Oslo", None, "Zürich", "Pune"]),
            "mixed": cycle([1.0, 2.0, "other"]),
            "id": pd.Categorical([2**60 + step % 4 * 700 for step in STEPS.tolist()]),
            "postcode": STEPS % 7 * 100,
        }
    )
    effects = STEPS % 5 + 2 * (STEPS % 3) + 2 * (STEPS % 4) + STEPS % 7
    times = pd.DataFrame({"sold": HOURS, "wait": pd.to_timedelta(WAVE, "min")})
    microseconds = np.c_[HOURS.dt.as_unit("us").astype("int64"), WAVE * 6e7]
    years = pd.DataFrame({2019: WAVE, 2020: np.where(STEPS % 9, STEPS / 5, np.nan)})
    sparse = scipy.sparse.csr_matrix(np.c_[WAVE * (STEPS % 3 == 0), STEPS % 2, STEPS * (STEPS % 5 == 0)])
    return {
        "categories": (categories, effects, {"categorical_features": ["postcode"]}, [categories.assign(town="Baku")]),
        "times": (times, STEPS / 20 + WAVE, {}, [microseconds]),
        "multiclass": (years, np.array(["a", "b", "c"])[np.digitize(WAVE + STEPS / 30, [0, 3])], {}, [years - 0.05]),
        "sparse": (sparse, sparse @ [1, 3, 0.05], {}, [sparse.toarray()]),
    }


def pickle_estimators() -> bytes:
    """Estimators that hold every class of a fitted model, each with its margins for the table "categories"."""
    X, y, params, _ = cases()["categories"]
    model = GPUBoostRegressor(n_estimators=4, max_depth=2, learning_rate=0.5, n_jobs=1, **params).fit(X, y)
    estimators = {
        "classifier": GPUBoostClassifier(n_estimators=2, max_depth=2, n_jobs=1).fit(X, y > 7),
        "compressed": model.compress(X, y, eval_set=(X, y), tolerance=0.5),
        "lasso": TreeLassoRegressor(alpha=50, max_depth=1, n_jobs=1).fit(X, y),
    }
    pairs = {name: (fitted, fitted.booster_.predict(X, True).tolist()) for name, fitted in estimators.items()}
    return pickle.dumps(pairs, 4)


if __name__ == "__main__":
    folder, margins = Path(__file__).parent, {}
    (folder / "estimators.pickle").write_bytes(pickle_estimators())
    for name, (X, y, params, others) in cases().items():
        kind = GPUBoostClassifier if name == "multiclass" else GPUBoostRegressor
        model = kind(n_estimators=4, max_depth=4, learning_rate=0.5, n_jobs=1, **params).fit(X, y)
        model.save_model(folder / f"{name}.json")
        margins[name] = [model.predict(rows, output_margin=True).tolist() for rows in (X, *others)]
        if name == "times":
            (folder / "times.pickle").write_bytes(pickle.dumps(model.booster_, 4))
    (folder / "margins.json").write_text(json.dumps(margins))
