"""The estimator for learning to rank."""

from typing import Any, Self

from gpuboost.data.eval_set import EvalSet
from gpuboost.estimators.base import FitRequest, GPUBoostEstimator, complete_eval_sets, estimator_for
from gpuboost.model.model import Model
from gpuboost.training.param_docs import document_params

OBJECTIVE = "rank:ndcg"


@document_params(f"{OBJECTIVE}.", lambda objective: estimator_for(objective) == "GPUBoostRanker")
class GPUBoostRanker(GPUBoostEstimator):
    """Gradient-boosted trees that order the rows of each query. A higher prediction means more relevant.

    {untuned}

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    booster_ : Booster
        The fitted model. Its `params` has the values that were chosen.
    n_features_in_ : int
        The number of columns in the fit.
    feature_names_in_ : object array of shape (n_features,)
        Their names. It is defined only if all were text.

    Examples
    --------
    >>> from gpuboost import GPUBoostRanker
    >>> X, y = [[0], [1], [2]] * 20, [0, 1, 2] * 20
    >>> qid = [row // 3 for row in range(60)]
    >>> model = GPUBoostRanker(n_estimators=10).fit(X, y, qid=qid)
    >>> model.predict([[2], [0], [1]]).argsort()[::-1]
    array([0, 2, 1])
    """

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        base_margin: Any = None,
        groups: Any = None,
        eval_set: Any = None,
        eval_qid: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        init_model: Any = None,
        verbose: bool | int | None = None,
    ) -> Self:
        """Fit the trees to rows that are grouped into queries.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_rows, n_features)
            On the host or a GPU. NaN means missing. Text and category columns are read as categories.
        y : array of shape (n_rows,)
            Each row's relevance to its query. Higher is more relevant.
        sample_weight : array of shape (n_rows,), optional
            The rows' weights.
        qid : array of shape (n_rows,)
            Each row's query. It is required, and the rows may come in any order.
        base_margin : array of shape (n_rows,) or (n_rows, n_outputs), optional
            Margins to start from, such as the logarithm of an exposure. Pass them to `predict` too.
        groups : array of shape (n_rows,), optional
            Rows that share a value stay on one side of every hold-out and fold that the fit makes.
        eval_set : list, or dict by name, of (X, y) pairs or EvalSet, optional
            Rows to score after each round. Early stopping watches the last set.
        eval_qid : list of arrays, optional
            The queries of each evaluation set.
        sample_weight_eval_set, base_margin_eval_set : list of arrays, optional
            The weights and the starting margins of each evaluation set.
        init_model : fitted estimator, Booster or path, optional
            A model to add rounds to. Unset parameters then keep its values.
        verbose : bool or int, optional
            Replaces the estimator's `verbose` for this fit.

        Returns
        -------
        self
            The fitted estimator. After Ctrl-C it holds the rounds so far.

        Examples
        --------
        >>> from gpuboost import GPUBoostRanker
        >>> X, y = [[0], [1], [2]] * 20, [0, 1, 2] * 20
        >>> qid = [row // 3 for row in range(60)]
        >>> model = GPUBoostRanker(n_estimators=10).fit(X, y, qid=qid)
        >>> model.booster_.params["objective"]
        'rank:ndcg'
        """
        if qid is None:
            raise ValueError("GPUBoostRanker.fit needs qid, the query of each row.")
        sets = complete_eval_sets(
            eval_set, qid=eval_qid, weight=sample_weight_eval_set, base_margin=base_margin_eval_set
        )
        return self._fit(EvalSet(X, y, sample_weight, qid, base_margin, groups), sets, init_model, verbose)

    def _complete_request(self, request: FitRequest, earlier: Model | None) -> FitRequest:
        return request._replace(params={"objective": OBJECTIVE} | request.params)

    def score(self, X: Any, y: Any, qid: Any = None, *, base_margin: Any = None) -> float:
        """Return the mean NDCG (normalised discounted cumulative gain) of the queries.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_rows, n_features), dict or list of dicts
            On the host or a GPU. A frame's columns and a dict's keys are matched by name. NaN and None mean missing.
        y : array of shape (n_rows,)
            The true relevance.
        qid : array of shape (n_rows,)
            Each row's query. It is required.
        base_margin : array of shape (n_rows,) or (n_rows, n_outputs), optional
            Starting margins. They replace the intercept, unless it was fitted on top of such margins.

        Returns
        -------
        float
            1 for a perfect order.

        Examples
        --------
        >>> from gpuboost import GPUBoostRanker
        >>> X, y = [[0], [1], [2]] * 20, [0, 1, 2] * 20
        >>> qid = [row // 3 for row in range(60)]
        >>> model = GPUBoostRanker(n_estimators=10).fit(X, y, qid=qid)
        >>> round(model.score(X, y, qid), 6)
        1.0
        """
        if qid is None:
            raise ValueError(
                "GPUBoostRanker.score needs qid, the query of each row. In a scikit-learn search, call "
                "sklearn.set_config(enable_metadata_routing=True), set_fit_request(qid=True) and "
                "set_score_request(qid=True)."
            )
        return self._measure("ndcg", X, y, qid=qid, base_margin=base_margin)
