"""The cases of `bench.interfaces` that fit a model."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xgboost
from sklearn.metrics import mean_absolute_error

import gpuboost.xgboost
from bench.interfaces.cases import BOOSTER, EMULATION, INTERFACES, PANDAS, Case, Rows, settings
from gpuboost import Dataset, GPUBoostRegressor, train
from gpuboost.callbacks import LearningRateSchedule

NATIVE = INTERFACES[:-1]
BINNING = "max_bin", "groups", "base_margin"  # the arguments that `train` takes through its Dataset
UNTUNED = {"n_estimators": None, "max_depth": None, "learning_rate": 0.3}
N_TARGETS = 8

type Options = dict[str, Any]


def fit(interface: str, rows: Rows, params: Options, y: Any = None, scored: bool = False, **arguments: Any) -> Any:
    """Fit through an interface, or through the real XGBoost. With `scored`, a quarter of the rows are an eval set."""
    X, y = rows.by_interface.get(interface, rows.pandas), rows.y if y is None else y
    if scored:
        arguments["eval_set"] = [(X[: len(y) // 4], y[: len(y) // 4])]
    if interface == BOOSTER:
        given = params | arguments
        binning = {name: given.pop(name) for name in BINNING if name in given}
        machine = {"device": given["device"], "n_jobs": given["n_jobs"], "keep_values": "effort" in given}
        return train(Dataset(X, y, categorical_features=rows.categorical or None, **machine, **binning), **given)
    if interface in NATIVE:
        return GPUBoostRegressor(**params).fit(X, y, **arguments)
    library = gpuboost.xgboost if interface == EMULATION else xgboost
    if "init_model" in arguments:
        arguments["xgb_model"] = arguments.pop("init_model")
    return library.XGBRegressor(enable_categorical=True, **params).fit(X, y, verbose=False, **arguments)


def fit_lightgbm(rows: Rows, params: Options) -> Any:
    import lightgbm

    shape = {"device": "cpu", "num_leaves": 2 ** params["max_depth"], "verbose": -1}
    return lightgbm.LGBMRegressor(**params | shape).fit(rows.pandas, rows.y)


def beside_xgboost(n_rows: int, device: str) -> Iterator[Case]:
    """Yield the features that XGBoost has too."""
    rows, plain = Rows(n_rows), settings(device)

    def case(title: str, call: Callable[[str], Any], interfaces: tuple[str, ...] = INTERFACES) -> Case:
        calls = {name: functools.partial(call, name) for name in interfaces}
        return Case(title, calls, "XGBoost", functools.partial(call, "XGBoost"))

    def alike(title: str, params: Options, table: Rows = rows, **arguments: Any) -> Case:
        return case(title, lambda name: fit(name, table, plain | params, **arguments))

    def schedule(name: str) -> Any:
        library = gpuboost.xgboost if name == EMULATION else xgboost
        make: Any = LearningRateSchedule if name in NATIVE else library.callback.LearningRateScheduler
        return fit(name, rows, plain | {"callbacks": [make(lambda iteration: 0.2 - iteration / 1000)]}, scored=True)

    def exact(name: str) -> Any:
        params = {"max_bin": None} if name in NATIVE else {"tree_method": "exact", "device": "cpu"}
        return fit(name, rows, plain | params | {"n_estimators": 10})

    yield alike("A plain fit", {})
    yield alike("Early stopping", {"early_stopping_rounds": 10}, scored=True)
    yield alike("A metric of scikit-learn", {"eval_metric": mean_absolute_error}, scored=True)
    yield case("A schedule of rates", schedule)
    yield alike("`base_margin`", {}, base_margin=rows.array[:, 0])
    yield alike("An ID and other categories", {}, Rows(n_rows, (5, 30, n_rows // 10)))
    targets = rows.y[:, None] + rows.array[:, :N_TARGETS]
    yield alike("Vector leaves: fit", {"multi_strategy": "multi_output_tree", "n_estimators": 30}, y=targets)
    yield case("`max_bin=None`, 10 rounds", exact, NATIVE)
    models = {name: fit(name, rows, plain) for name in (*INTERFACES, "XGBoost")}
    yield case("10 more rounds", lambda name: fit(name, rows, plain | {"n_estimators": 10}, init_model=models[name]))


def beside_lightgbm(n_rows: int, device: str) -> Iterator[Case]:
    """Yield the features in which LightGBM is the peer. It runs on the CPU."""
    rows, plain = Rows(n_rows), settings(device)
    features: dict[str, tuple[Options, Options]] = {
        "A quantile": (
            {"objective": "reg:quantileerror", "quantile_alpha": 0.9},
            {"objective": "quantile", "alpha": 0.9},
        ),
        "Absolute error": ({"objective": "reg:absoluteerror"}, {"objective": "l1"}),
        "Drawn thresholds": ({"n_thresholds": 1, "min_child_weight": 20}, {"extra_trees": True}),
    }
    for title, (ours, theirs) in features.items():
        calls = {name: functools.partial(fit, name, rows, plain | ours) for name in NATIVE}
        yield Case(title, calls, "LightGBM", functools.partial(fit_lightgbm, rows, plain | theirs))


def beside_plain(n_rows: int, device: str) -> Iterator[Case]:
    """Yield the features that no peer has, each beside the same fit without it."""
    rows = Rows(n_rows)

    def case(title: str, table: Rows, plain: Options, params: Options, **arguments: Any) -> Case:
        calls = {name: functools.partial(fit, name, table, plain | params, **arguments) for name in NATIVE}
        return Case(title, calls, "without it", functools.partial(fit, PANDAS, table, plain))

    stopping = settings(device) | {"early_stopping_rounds": 100}
    yield case("A hold-out by `groups`", rows, stopping, {}, groups=np.arange(n_rows) // 10)
    yield case('`effort="high"`', Rows(n_rows, (5, 30)), settings(device) | UNTUNED, {"effort": "high"})
