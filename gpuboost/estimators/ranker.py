"""Learning to rank."""

from typing import Any, Self

from gpuboost.data.eval_set import EvalSet
from gpuboost.estimators.base import FitRequest, GPUBoostEstimator, complete_eval_sets
from gpuboost.model.model import Model
from gpuboost.params import describe_params

OBJECTIVE = "rank:ndcg"


class GPUBoostRanker(GPUBoostEstimator):
    __doc__ = f"""Gradient-boosted trees that order the rows of each query. A parameter that is None is unset.

    The objective is {OBJECTIVE} unless set. A higher prediction means more relevant.
    {describe_params()}"""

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
        """Like `GPUBoostRegressor.fit`. `qid` names each row's query, in any order; `eval_qid` has one for each set."""
        if qid is None:
            raise ValueError("GPUBoostRanker.fit needs qid, the query of each row.")
        sets = complete_eval_sets(
            eval_set, qid=eval_qid, weight=sample_weight_eval_set, base_margin=base_margin_eval_set
        )
        return self._fit(EvalSet(X, y, sample_weight, qid, base_margin, groups), sets, init_model, verbose)

    def _translate(self, request: FitRequest, earlier: Model | None) -> FitRequest:
        return request._replace(params={"objective": OBJECTIVE} | request.params)

    def score(self, X: Any, y: Any, qid: Any = None, *, base_margin: Any = None) -> float:
        """The mean NDCG of the queries."""
        if qid is None:
            raise ValueError(
                "GPUBoostRanker.score needs qid, the query of each row. In a scikit-learn search, call "
                "sklearn.set_config(enable_metadata_routing=True), set_fit_request(qid=True) and "
                "set_score_request(qid=True)."
            )
        return self._measure("ndcg", X, y, qid=qid, base_margin=base_margin)
