"""Find the control that stopped each leaf, by lifting the controls and searching the leaf again.

docs/dev/analysis-methods.md gives the order of blame.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.analysis.diagnosis.replay import Replay, RoundBatch
from gpuboost.analysis.diagnosis.search import LeafSearch, Variant

DRAW = "colsample"
NO_SIGNAL = "no_signal"
UNEXPLAINED = "unexplained"
# The controls that can refuse a split, in the order in which they are lifted together, and the values that lift them.
LIFTS: dict[str, dict[str, Any]] = {
    "reg_lambda": {"reg_lambda": 0.0},
    "reg_alpha": {"reg_alpha": 0.0},
    "min_child_weight": {"min_child_weight": 0.0},
    "min_samples_leaf": {"min_samples_leaf": 1},
    "max_delta_step": {"max_delta_step": 0.0},
    "monotone_constraints": {"monotone_constraints": None},
    "interaction_constraints": {"interaction_constraints": None},
    DRAW: dict.fromkeys(["colsample_bytree", "colsample_bylevel", "colsample_bynode"], 1.0) | {"n_thresholds": 0},
}
CAUSES = ["max_depth", "max_leaves", "gamma", *LIFTS, NO_SIGNAL, UNEXPLAINED]
CODES = {name: code for code, name in enumerate(CAUSES)}
ROUNDING_GAIN = 4.0  # several times the most that rounding to fixed point makes a pure leaf seem to gain
TOLERANCE = 1e-6


class Stops(NamedTuple):
    """Why each leaf stopped, and the depth of each tree."""

    causes: np.ndarray  # (n_leaves,): indices into CAUSES
    gains: np.ndarray  # (n_leaves,): of the best legal split
    depths: np.ndarray  # (n_trees,)
    is_replayed: np.ndarray  # (n_trees,): whether these rows and parameters account for the tree


def find_stops(replay: Replay) -> Stops:
    """Blame every leaf of the replayed model."""
    blame = Blame(LeafSearch(replay))
    empty = Stops(np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.int64), np.zeros(0, bool))
    parts = [empty, *(blame.stops(batch) for batch in replay.batches())]
    return Stops(*(np.concatenate(field) for field in zip(*parts, strict=True)))


class Blame:
    """Searches leaves with the fit's controls in force, with each one lifted, and with more and more lifted."""

    def __init__(self, search: LeafSearch) -> None:
        self.search = search
        self.params = search.replay.plan.params
        lifts = {name: lift for name, lift in LIFTS.items() if not lift.items() <= vars(self.params).items()}
        self.codes = np.array([CODES[name] for name in lifts], np.int64)
        self.real = search.variant()
        self.singles: list[Variant] = []
        self.cumulative: list[Variant] = []
        lifted: dict[str, Any] = {}
        for lift in lifts.values():
            lifted |= lift
            self.singles.append(search.variant(**lift))
            self.cumulative.append(search.variant(**lifted))

    def stops(self, batch: RoundBatch) -> Stops:
        """Blame a batch's leaves, and check that the replay gives its trees' stored covers and gains."""
        forest = batch.forest
        gamma = self.params.gamma
        (nodes,), _ = self.search.place(batch, [self.real])
        leaves = np.flatnonzero(forest.nodes["left"] < 0)
        leaves_per_tree = (np.diff(forest.offsets) + 1) // 2
        caps = self._caps(nodes["depth"][leaves], leaves_per_tree[forest.tree_of_node[leaves]])
        gains = np.zeros(len(leaves))
        can_split = batch.n_rows[leaves] > 1
        gains[can_split] = self.search.gains(batch, leaves[can_split], [self.real])[:, 0]
        # Pruning takes leaves from a tree that had reached its cap.
        was_full = self.params.max_leaves and self.params.pruning == "post"
        # The search here tries every threshold, so a leaf with a gain may not have drawn the one that it needed.
        unsplit_by = "max_leaves" if was_full else DRAW if self.params.n_thresholds else UNEXPLAINED
        causes = np.where(gains > gamma, CODES[unsplit_by], CODES["gamma"])
        causes[gains == 0] = CODES[NO_SIGNAL]
        refused = can_split & (gains <= gamma) & (caps < 0)
        causes[refused] = self._lift_each(batch, leaves[refused], causes[refused])
        has_no_gain = can_split & (causes == CODES[NO_SIGNAL])
        causes[has_no_gain] = self._lift_in_turn(batch, leaves[has_no_gain])
        causes = np.where((caps >= 0) & (causes != CODES[NO_SIGNAL]), caps, causes)

        matches = np.isclose(nodes["cover"], forest.nodes["cover"], TOLERANCE, 0)
        matches &= np.isclose(nodes["gain"], forest.nodes["gain"], TOLERANCE, 0)
        matches[leaves[causes == CODES[UNEXPLAINED]]] = False
        roots = forest.offsets[:-1]
        return Stops(causes, gains, np.maximum.reduceat(nodes["depth"], roots), np.logical_and.reduceat(matches, roots))

    def _caps(self, depths: np.ndarray, n_leaves: np.ndarray) -> np.ndarray:
        """Return the code of the cap, `max_depth` or `max_leaves`, that each leaf has reached, or -1."""
        reached = [depths >= (self.params.max_depth or np.inf), n_leaves >= (self.params.max_leaves or np.inf)]
        return np.select(reached, [CODES["max_depth"], CODES["max_leaves"]], -1)

    def _lift_each(self, batch: RoundBatch, leaves: np.ndarray, causes: np.ndarray) -> np.ndarray:
        """Blame the one control without which a leaf would gain most, if that gain exceeds gamma.

        Column sampling counts only if no other control does. Other leaves keep their `causes`.
        """
        if not self.singles:
            return causes
        gains = self._gains(batch, leaves, self.singles)
        pays = gains > self.params.gamma
        merits = np.where(pays, np.where(self.codes == CODES[DRAW], 0, gains), -1)
        return np.where(pays.any(axis=1), self.codes[merits.argmax(axis=1)], causes)

    def _lift_in_turn(self, batch: RoundBatch, leaves: np.ndarray) -> np.ndarray:
        """Lift one control after another, gamma last, and blame the one that lets a split through."""
        gains = self._gains(batch, leaves, self.cumulative)
        passes = np.column_stack([gains > self.params.gamma, (gains > 0).any(axis=1), np.ones(len(leaves), bool)])
        return np.append(self.codes, [CODES["gamma"], CODES[NO_SIGNAL]])[passes.argmax(axis=1)]

    def _gains(self, batch: RoundBatch, leaves: np.ndarray, variants: list[Variant]) -> np.ndarray:
        """Return the leaves' gains under the variants, with 0 for those that rounding could explain."""
        gains = self.search.gains(batch, leaves, variants)
        g, h = batch.sums[leaves].T
        units = batch.scales["gain_unit"][batch.forest.tree_of_node[leaves]]
        floors = ROUNDING_GAIN * (1 + (g / h) ** 2) * batch.n_rows[leaves] / h * units
        return np.where(gains > floors[:, None], gains, 0)
