"""`train` on a cluster."""

from typing import Any

from distributed import Client

from gpuboost import api
from gpuboost.booster import Booster
from gpuboost.dask.launch import launch
from gpuboost.data.dataset import Dataset
from gpuboost.data.eval_set import EvalSet, name_eval_sets
from gpuboost.params import BINNING_PARAMS, check_params, describe_params


def train(
    X: Any,
    y: Any,
    weight: Any = None,
    *,
    qid: Any = None,
    base_margin: Any = None,
    groups: Any = None,
    eval_set: Any = None,
    init_model: Any = None,
    client: Client | None = None,
    **params: Any,
) -> Booster:
    """The model that `gpuboost.train` fits to a `Dataset` of the same rows, from the workers that hold X.

    X is a Dask array or data frame. The other rows' values, and those of `eval_set`, may be parted in any way or be
    plain arrays. `client` is by default the current one.
    """
    rows = EvalSet(X, y, weight, qid, base_margin, groups)
    return launch(client, _train, rows, name_eval_sets(eval_set), init_model, check_params(params))


train.__doc__ = f"{train.__doc__}\n{describe_params()}"


def _train(rows: EvalSet, eval_sets: dict[str, EvalSet], init_model: Booster | None, params: dict[str, Any]) -> Booster:
    settings = {name: params[name] for name in (*BINNING_PARAMS, "n_jobs") if name in params}
    data = Dataset(**rows._asdict(), device=params.get("device", "auto"), **settings)
    return api.train(data, eval_set=eval_sets, init_model=init_model, **params)
