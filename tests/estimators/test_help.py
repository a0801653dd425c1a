"""What `help()` says must be what a fit does."""

import inspect
import re

import numpy as np
import pytest

from gpuboost import Booster, Dataset, GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor, ParameterError, cv, train
from gpuboost.objectives import OBJECTIVES
from gpuboost.params import FIELDS

ESTIMATORS = [GPUBoostRegressor, GPUBoostClassifier, GPUBoostRanker]


def entry(documented, name):
    return re.search(rf"^{name} : .*\n(    .*\n)+", documented.__doc__, re.MULTILINE)[0]


@pytest.mark.parametrize("documented", [train, cv, *ESTIMATORS])
def test_help_explains_an_untuned_fit_before_it_lists_every_parameter(documented):
    assert "untuned" in documented.__doc__.partition("Parameters\n")[0]
    assert all(entry(documented, name) for name in FIELDS)


@pytest.mark.parametrize("n_rows", [100, 1000])
@pytest.mark.parametrize("objective", ["reg:absoluteerror", "count:poisson", "multi:softprob"])
def test_a_default_that_help_states_is_the_one_an_untuned_fit_uses(objective, n_rows, monkeypatch):
    monkeypatch.setattr("gpuboost.training.search.normal_effort.SEARCH_ROUNDS", 2)
    rng = np.random.default_rng(0)
    data = Dataset(rng.normal(size=(n_rows, 2)), rng.integers(0, 3, n_rows), rng.random(n_rows))

    used = train(data, objective=objective).params

    stated = {name: re.search(r", default (.*)\n", entry(train, name)) for name in used}
    stated = {name: match[1] for name, match in stated.items() if match}
    assert len(stated) > 10
    assert stated == {name: repr(used[name]) for name in stated}


@pytest.mark.parametrize(
    ("estimator", "fit_params"),
    [(GPUBoostRegressor, {}), (GPUBoostClassifier, {}), (GPUBoostRanker, {"qid": [0, 0, 1, 1]})],
)
def test_help_names_each_estimators_own_default_objective(estimator, fit_params):
    model = estimator(n_estimators=1).fit([[0], [1], [2], [3]], [0, 1, 0, 1], **fit_params)

    assert f"Unset: {model.booster_.params['objective']}" in entry(estimator, "objective")


def test_every_objective_is_listed_by_train_and_by_one_estimator():
    def listed(documented):
        return re.findall(r"\w+:\w+", entry(documented, "objective").partition("Unset")[0])

    assert listed(train) == list(OBJECTIVES)
    assert sorted(name for estimator in ESTIMATORS for name in listed(estimator)) == sorted(OBJECTIVES)


@pytest.mark.parametrize("name", ["predict", "shap_values", "diagnose", "compress", "to_xgboost", "save_xgboost"])
def test_an_estimators_method_shows_the_boosters_parameters_and_an_example_of_its_own(name):
    method = getattr(GPUBoostRegressor, name)
    parameters = inspect.signature(method).parameters

    assert list(parameters) == list(inspect.signature(getattr(Booster, name)).parameters)
    assert all(parameter in method.__doc__ for parameter in list(parameters)[1:])
    assert "GPUBoostRegressor(" in method.__doc__


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_an_estimator_refuses_an_unknown_objective_before_it_reads_the_rows(estimator):
    queries = {"qid": [0]} if estimator is GPUBoostRanker else {}

    with pytest.raises(ParameterError, match=r"objective must be one of.*'poisson'.*count:poisson"):
        estimator(objective="poisson").fit(object(), [0], **queries)


@pytest.mark.parametrize("function", [train, cv])
def test_train_and_cv_refuse_an_unknown_objective(function):
    with pytest.raises(ParameterError, match=r"objective must be one of.*'poisson'.*count:poisson"):
        function(Dataset([[0], [1]], [0, 1]), objective="poisson")


def test_dask_refuses_an_unknown_objective_before_it_looks_for_a_cluster():
    pytest.importorskip("distributed")
    from gpuboost import dask

    with pytest.raises(ParameterError, match="objective must be one of"):
        dask.train([[0]], [0], objective="poisson")
    with pytest.raises(ParameterError, match="objective must be one of"):
        dask.DaskGPUBoostRegressor(objective="poisson").fit([[0]], [0])
