"""Which rule to blame for each leaf. docs/diagnosis.md gives the order."""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.analysis.diagnosis.replay import Replay, Stretch
from gpuboost.analysis.diagnosis.search import LeafSearch, Variant

DRAW, NO_SIGNAL, UNEXPLAINED = "colsample", "no_signal", "unexplained"
# The rules that can refuse a split, in the order in which they are lifted together, with the values that lift them.
LIFTS: dict[str, dict[str, Any]] = {
    "reg_lambda": {"reg_lambda": 0.0},
    "reg_alpha": {"reg_alpha": 0.0},
    "min_child_weight": {"min_child_weight": 0.0},
    "min_samples_leaf": {"min_samples_leaf": 1},
    "max_delta_step": {"max_delta_step": 0.0},
    "monotone_constraints": {"monotone_constraints": None},
    "interaction_constraints": {"interaction_constraints": None},
    DRAW: dict.fromkeys(["colsample_bytree", "colsample_bylevel", "colsample_bynode"], 1.0),
}
CAUSES = ["max_depth", "max_leaves", "gamma", *LIFTS, NO_SIGNAL, UNEXPLAINED]
CODES = {name: code for code, name in enumerate(CAUSES)}
ROUNDING_GAIN = 4.0  # several times the most that rounding to fixed point makes a pure leaf seem to gain
TOLERANCE = 1e-6


class Stops(NamedTuple):
    causes: np.ndarray  # (n_leaves,): indices into CAUSES
    gains: np.ndarray  # (n_leaves,): of the best legal split
    depths: np.ndarray  # (n_trees,)
    is_replayed: np.ndarray  # (n_trees,): whether these rows and rules account for the tree


def find_stops(replay: Replay) -> Stops:
    blame = Blame(LeafSearch(replay))
    none = Stops(np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.int64), np.zeros(0, bool))
    return Stops(*map(np.concatenate, zip(none, *map(blame.stops, replay.stretches()), strict=True)))


class Blame:
    def __init__(self, search: LeafSearch) -> None:
        self.search, self.params = search, search.replay.plan.params
        lifts = {name: lift for name, lift in LIFTS.items() if not lift.items() <= vars(self.params).items()}
        self.codes = np.array([CODES[name] for name in lifts], np.int64)
        self.real, self.singles, self.chain = search.variant(), [], []
        lifted: dict[str, Any] = {}
        for lift in lifts.values():
            lifted |= lift
            self.singles.append(search.variant(**lift))
            self.chain.append(search.variant(**lifted))

    def stops(self, stretch: Stretch) -> Stops:
        forest, gamma = stretch.forest, self.params.gamma
        (nodes,), _ = self.search.place(stretch, [self.real])
        leaves = np.flatnonzero(forest.nodes["left"] < 0)
        caps = self._caps(nodes["depth"][leaves], (np.diff(forest.offsets)[forest.tree_of_node[leaves]] + 1) // 2)
        gains, can_part = np.zeros(len(leaves)), stretch.n_rows[leaves] > 1
        gains[can_part] = self.search.gains(stretch, leaves[can_part], [self.real])[:, 0]
        # Pruning takes leaves from a tree that had reached its cap.
        was_full = self.params.max_leaves and self.params.pruning == "post"
        causes = np.where(gains > gamma, CODES["max_leaves" if was_full else UNEXPLAINED], CODES["gamma"])
        causes[gains == 0] = CODES[NO_SIGNAL]
        refused = can_part & (gains <= gamma) & (caps < 0)
        causes[refused] = self._lift_each(stretch, leaves[refused], causes[refused])
        left = can_part & (causes == CODES[NO_SIGNAL])
        causes[left] = self._lift_in_turn(stretch, leaves[left])
        causes = np.where((caps >= 0) & (causes != CODES[NO_SIGNAL]), caps, causes)

        matches = np.isclose(nodes["cover"], forest.nodes["cover"], TOLERANCE, 0)
        matches &= np.isclose(nodes["gain"], forest.nodes["gain"], TOLERANCE, 0)
        matches[leaves[causes == CODES[UNEXPLAINED]]] = False
        roots = forest.offsets[:-1]
        return Stops(causes, gains, np.maximum.reduceat(nodes["depth"], roots), np.logical_and.reduceat(matches, roots))

    def _caps(self, depths: np.ndarray, n_leaves: np.ndarray) -> np.ndarray:
        """The code of the cap that each leaf has reached, or -1."""
        reached = [depths >= (self.params.max_depth or np.inf), n_leaves >= (self.params.max_leaves or np.inf)]
        return np.select(reached, [CODES["max_depth"], CODES["max_leaves"]], -1)

    def _lift_each(self, stretch: Stretch, leaves: np.ndarray, causes: np.ndarray) -> np.ndarray:
        """The one rule without which the leaf would gain most, if that pays. The draw counts only if no other does."""
        if not self.singles:
            return causes
        gains = self._gains(stretch, leaves, self.singles)
        pays = gains > self.params.gamma
        merits = np.where(pays, np.where(self.codes == CODES[DRAW], 0, gains), -1)
        return np.where(pays.any(axis=1), self.codes[merits.argmax(axis=1)], causes)

    def _lift_in_turn(self, stretch: Stretch, leaves: np.ndarray) -> np.ndarray:
        """Lift one rule after another, gamma last, and blame the one that lets a split through."""
        gains = self._gains(stretch, leaves, self.chain)
        passes = np.column_stack([gains > self.params.gamma, (gains > 0).any(axis=1), np.ones(len(leaves), bool)])
        return np.append(self.codes, [CODES["gamma"], CODES[NO_SIGNAL]])[passes.argmax(axis=1)]

    def _gains(self, stretch: Stretch, leaves: np.ndarray, variants: list[Variant]) -> np.ndarray:
        gains, (g, h) = self.search.gains(stretch, leaves, variants), stretch.sums[leaves].T
        units = stretch.scales["gain_unit"][stretch.forest.tree_of_node[leaves]]
        floors = ROUNDING_GAIN * (1 + (g / h) ** 2) * stretch.n_rows[leaves] / h * units
        return np.where(gains > floors[:, None], gains, 0)
