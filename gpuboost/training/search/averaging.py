"""A model that is the mean of several fits, kept as one sequence of trees."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.dataset import Dataset
from gpuboost.training.evaluation import HeldRows
from gpuboost.training.loop import learning_rates
from gpuboost.training.plan import Plan
from gpuboost.training.run import BoostingRun, Run
from gpuboost.trees.forest import Forest, join_forests

TURN_ROUNDS = 25


class Member(NamedTuple):
    """One of the fits to average."""

    data: Dataset
    plan: Plan


class AveragedRun(Run):
    """A run whose rounds come from several members, with their values divided by the number of members.

    Each member boosts on its own margins. They take turns, paced to finish together, so the first half of the rounds is
    about the mean of the members' first halves. The members have the same rows, and the features of each are the first
    ones of the widest. `plan` is the first member's, with the rounds of all.
    """

    def __init__(self, members: Sequence[Member], sets: Mapping[str, HeldRows], backend: Backend) -> None:
        self.members = [BoostingRun(data, plan, {}, backend) for data, plan in members]
        self.turns = _take_turns([plan.params.n_estimators for _, plan in members])
        widest = max((data for data, _ in members), key=lambda data: data.n_features)
        mean_scale = math.fsum(plan.params.margin_scale for _, plan in members) / len(members)
        plan = members[0].plan.changed(n_estimators=len(self.turns), margin_scale=mean_scale)
        super().__init__(widest, plan, sets, backend)
        self.batch_rounds = self.members[0].batch_rounds
        self.parts = [self._share(self.members[0].parts[0])]

    def start_growing(self, learning_rates: np.ndarray) -> Callable[[], Forest]:
        """Return a function that grows a round for each rate. The members use their own rates."""
        return functools.partial(self._grow, len(learning_rates))

    def _grow(self, count: int) -> Forest:
        parts = []
        for index, rounds in itertools.groupby(self.turns[self.n_rounds : self.n_rounds + count]):
            member = self.members[index]
            rates = learning_rates(member.plan.params, member.n_rounds, len(list(rounds)))
            parts.append(self._share(member.start_growing(rates)()))
            member.parts.clear()
        self.parts.append(join_forests(parts))
        self.n_rounds += count
        return dataclasses.replace(self.parts[-1])

    def _share(self, forest: Forest) -> Forest:
        """Return a member's trees as they count in the mean."""
        nodes = forest.nodes.copy()
        nodes["value"] /= len(self.members)
        nodes["gain"] /= len(self.members)
        vectors = None if forest.leaf_vectors is None else forest.leaf_vectors / len(self.members)
        return dataclasses.replace(forest, nodes=nodes, intercept=self.intercept, leaf_vectors=vectors)


def _take_turns(lengths: Sequence[int]) -> list[int]:
    """Return the member that grows each round, given how many rounds each has."""
    turns = sorted(
        ((first + min(first + TURN_ROUNDS, length)) / length, member, min(TURN_ROUNDS, length - first))
        for member, length in enumerate(lengths)
        for first in range(0, length, TURN_ROUNDS)
    )
    return [member for _, member, count in turns for _ in range(count)]
