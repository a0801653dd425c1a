"""NDCG and mean average precision."""

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.cluster_reductions import global_sum_lines
from gpuboost.data.targets import Targets
from gpuboost.metrics.base import Measure, Metric
from gpuboost.objectives.formulas import relevance
from gpuboost.objectives.formulas.ranking import TOP
from gpuboost.objectives.queries import Queries, check_queries
from gpuboost.utils.arrays import Array


class RankingScore(Metric):
    """The mean over queries of NDCG or average precision, down to the rank that follows the @.

    A query with no relevant row scores 1, or 0 if the name ends in "-". A query's weight is the mean of its rows'.
    """

    @property
    def higher_is_better(self) -> bool:
        return True

    def prepare(self, targets: Targets, backend: Backend) -> Measure:
        check_queries(self.name, targets)
        xp = backend.xp
        queries = Queries(targets, backend)
        depth = int(self.setting or TOP)
        if self.name.startswith("ndcg"):
            formula = relevance.discounted_gain
            gains, discounts, ideals = queries.graded_gains(depth)
        else:
            formula, gains = relevance.summed_precision, queries.labels
            discounts = 1.0 / xp.arange(1, queries.largest + 1, dtype=np.float64)
            ideals = xp.minimum(queries.add_up(gains), float(depth))
        weights = xp.ones(len(ideals), np.float64)
        if targets.weights is not None:
            weights = queries.add_up(targets.whole_weights()) / queries.sizes
        divisors = xp.where(ideals > 0, ideals, 1.0)
        fillers = xp.where(ideals == 0, 0.0 if self.name.endswith("-") else 1.0, 0.0)
        row_layout = targets.row_layout.global_subset(queries.starts[:-1])
        total_weight = float(global_sum_lines(weights, backend, row_layout))

        def measure(trace: Array) -> Array:
            self.check_outputs(trace, 1)
            scores = queries.score(formula, trace, gains, discounts, depth)
            return global_sum_lines((scores / divisors + fillers) * weights, backend, row_layout) / total_weight

        return measure
