"""Learning to rank."""

from typing import Any, Self

from gpuboost.arrays import to_host
from gpuboost.backends import select_backend
from gpuboost.data.targets import read_targets
from gpuboost.estimators.base import GPUBoostEstimator, Task, complete_eval_sets
from gpuboost.metrics import make_metric
from gpuboost.model.file import Model
from gpuboost.objectives import OBJECTIVES
from gpuboost.params import describe_params
from gpuboost.training.evaluation import EvalSet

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
        eval_set: Any = None,
        eval_qid: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        init_model: Any = None,
    ) -> Self:
        """Like `GPUBoostRegressor.fit`. `qid` names each row's query, in any order; `eval_qid` has one for each set."""
        if qid is None:
            raise ValueError("GPUBoostRanker.fit needs qid, the query of each row.")
        sets = complete_eval_sets(
            eval_set, qid=eval_qid, weight=sample_weight_eval_set, base_margin=base_margin_eval_set
        )
        return self._fit(EvalSet(X, y, sample_weight, qid, base_margin), sets, init_model)

    def _translate(self, task: Task, earlier: Model | None) -> Task:
        return task._replace(params={"objective": OBJECTIVE} | task.params)

    def score(self, X: Any, y: Any, qid: Any = None) -> float:
        """The mean NDCG of the queries."""
        if qid is None:
            raise ValueError("GPUBoostRanker.score needs qid, the query of each row.")
        margins, backend = to_host(self.predict(X)), select_backend("cpu", 1)
        targets = read_targets(len(margins), backend, y, qid=qid)
        trace = (margins if targets.rows is None else margins[targets.rows]).reshape(1, 1, -1)
        return float(make_metric("ndcg", OBJECTIVES[OBJECTIVE]).bind(targets, backend)(trace)[0])
