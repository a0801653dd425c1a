"""`gpuboost.dask.train`, the cluster's counterpart of `gpuboost.train`."""

from typing import Any

from distributed import Client

from gpuboost import api
from gpuboost.booster import Booster
from gpuboost.dask.launch import launch
from gpuboost.data.dataset import Dataset
from gpuboost.data.eval_set import EvalSet, name_eval_sets
from gpuboost.objectives import make_objective
from gpuboost.params import BINNING_PARAMS, check_params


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
    """Fit a model on the workers that hold X. It equals the one that `gpuboost.train` fits to the same rows.

    Parameters
    ----------
    X : Dask array or data frame of shape (n_rows, n_features)
        Its partitions stay on their workers.
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        The labels. Like the next four arguments, it is matched to the rows of X by position. It may be
        partitioned in any way, or be a plain array.
    weight : array-like of shape (n_rows,), optional
        Each row's weight.
    qid : array-like of shape (n_rows,), optional
        Each row's query, for ranking. A query must lie within one partition of X.
    base_margin : array-like of shape (n_rows,) or (n_rows, n_outputs), optional
        Each row's offset to the margin.
    groups : array-like of shape (n_rows,), optional
        Rows of one group are held out together.
    eval_set : list or dict of (X, y) pairs or EvalSet, optional
        Rows to score after each round. A dict gives them names.
    init_model : Booster, fitted estimator or path, optional
        A model to add rounds to.
    client : distributed.Client, optional
        The cluster. By default, the current client.
    **params
        The training parameters, such as `objective`, `n_estimators` and `max_depth`. They are those of
        `gpuboost.train`, which lists them all.

    Returns
    -------
    Booster

    Raises
    ------
    WorkerLostError
        If a worker dies or freezes during the fit.

    Examples
    --------
    >>> import dask.array as da
    >>> from distributed import Client
    >>> import gpuboost.dask
    >>> X = da.random.default_rng(0).normal(size=(400, 3), chunks=(100, 3))
    >>> with Client(n_workers=2):  # doctest: +SKIP
    ...     booster = gpuboost.dask.train(X, 2 * X[:, 0], n_estimators=5)
    """
    rows = EvalSet(X, y, weight, qid, base_margin, groups)
    params = check_params(params)
    if isinstance(params.get("objective"), str):
        make_objective(params)  # refuses an unknown name before the workers load any rows
    return launch(client, _train, rows, name_eval_sets(eval_set), init_model, params)


def _train(rows: EvalSet, eval_sets: dict[str, EvalSet], init_model: Booster | None, params: dict[str, Any]) -> Booster:
    """Train on a worker's local rows. Collective."""
    settings = {name: params[name] for name in (*BINNING_PARAMS, "n_jobs") if name in params}
    keep_values = api.needs_values(params, api.read_init_model(init_model))
    data = Dataset(**rows._asdict(), device=params.get("device", "auto"), keep_values=keep_values, **settings)
    return api.train(data, eval_set=eval_sets, init_model=init_model, **params)
