"""Splits on categories, stated in the two ways that TreeEnsemble can test.

A membership test lists one side's codes, again in every node that uses the set. For a feature with thousands of
categories that would take gigabytes. But such a feature's sets are cuts through one order of its categories, so each
holds the one before. For such a chain, a table gives the number of sets that hold each category, and every split
becomes a threshold on that number.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from gpuboost.data.input.categories import Categories
from gpuboost.trees.forest import CategorySet, Forest

FIRST_CODE = 1  # ONNX Runtime tests a small set with a bit mask, which has no bit for 0
MAX_SHORT_LIST = 64  # codes; a search for chains among such sets would take long and save little
MIN_SAVED_CODES = 1 << 14  # a chain's column costs time for every row, so it must replace this many listed codes


class Lookup(NamedTuple):
    """Columns that are looked up by a feature's code."""

    feature: int
    table: np.ndarray  # float32 (n_codes, n_chains): how many of each chain's sets hold the code; NaN if unseen


class Conditions(NamedTuple):
    """What each split asks about a row. The first four have an entry for each split, in the forest's order."""

    columns: np.ndarray  # int64: of the matrix of used features and lookups
    thresholds: np.ndarray  # float64: `x < threshold` goes left; 0 in a membership test
    list_indices: np.ndarray  # int64: which of `lists` a membership test asks about; -1 in any other
    lists_right: np.ndarray  # bool: whether a membership test lists the codes that go right
    lists: list[np.ndarray]  # float64: codes, and then the NaN that ends a list in TreeEnsemble
    lookups: list[Lookup]


class _Partition:
    """One way to send a feature's codes left and right, shared by `n_splits` splits."""

    def __init__(self, right_side: CategorySet, n_categories: int, unseen_go_left: bool, n_splits: int) -> None:
        self.right_side = right_side
        self.n_categories = n_categories
        self.unseen_go_left = unseen_go_left
        self.n_splits = n_splits
        self.n_right = int(np.count_nonzero(right_side.members(n_categories)))
        self.lists_right = 2 * self.n_right <= n_categories  # the smaller side is listed
        self.n_listed = min(self.n_right, n_categories - self.n_right)
        self.column = -1  # with `threshold`, set where a lookup replaces the list
        self.threshold = 0

    def members(self) -> np.ndarray:
        """Return this partition's entry in `Conditions.lists`."""
        if self.column >= 0:
            return np.empty(0)
        goes_right = np.append(self.right_side.members(self.n_categories), not self.unseen_go_left)
        listed = np.flatnonzero(goes_right == self.lists_right)
        if not len(listed):  # ONNX Runtime cannot take an empty list, so it gets a code that no row has
            listed = np.array([len(goes_right)])
        return np.append(FIRST_CODE + listed, np.nan)


def state_conditions(forest: Forest, categories: Categories, used: np.ndarray) -> Conditions:
    """Turn the splits into conditions on a matrix whose first columns are the features in `used`, which ascend."""
    is_split = forest.nodes["left"] >= 0
    features, sets, default_left = (forest.nodes[name][is_split] for name in ("feature", "set", "default_left"))
    users = np.flatnonzero(sets >= 0)
    shape = len(categories), max(len(forest.sets), 1), 2
    keys = np.ravel_multi_index((features[users], sets[users], default_left[users]), shape)
    keys, partition_of_user, counts = np.unique(keys, return_inverse=True, return_counts=True)

    sizes = [0 if known is None else len(known) for known in categories]
    partitions = []
    by_feature = defaultdict(list)
    for feature, index, unseen_go_left, count in zip(*np.unravel_index(keys, shape), counts.tolist(), strict=True):
        partitions.append(_Partition(forest.sets[index], sizes[feature], bool(unseen_go_left), count))
        by_feature[int(feature)].append(partitions[-1])

    lookups = []
    n_columns = len(used)
    for feature, candidates in by_feature.items():
        if chains := _find_chains(candidates):
            lookups.append(Lookup(feature, _tabulate(chains, n_columns)))
            n_columns += len(chains)

    def by_split(values: list[int], fill: int) -> np.ndarray:
        """Spread a value for each partition over the splits, with `fill` for those on numbers."""
        spread = np.full(len(sets), fill)
        spread[users] = np.array(values, np.int64)[partition_of_user]
        return spread

    lookup_columns = by_split([partition.column for partition in partitions], -1)
    lookup_thresholds = by_split([partition.threshold for partition in partitions], 0)
    return Conditions(
        columns=np.where(lookup_columns < 0, np.searchsorted(used, features), lookup_columns),
        thresholds=np.where(sets < 0, forest.nodes["threshold"][is_split], lookup_thresholds),
        list_indices=np.where(lookup_columns < 0, by_split(list(range(len(partitions))), -1), -1),
        lists_right=by_split([partition.lists_right for partition in partitions], 0) == 1,
        lists=[partition.members() for partition in partitions],
        lookups=lookups,
    )


def _find_chains(partitions: list[_Partition]) -> list[list[_Partition]]:
    """Greedily group a feature's long lists into chains of growing right sides. Return those that pay for a column."""
    chains: list[list[_Partition]] = []
    tops: list[int] = []  # the right side of each chain's last partition, as a bit mask
    long_ones = [partition for partition in partitions if partition.n_listed > MAX_SHORT_LIST]
    for partition in sorted(long_ones, key=lambda partition: partition.n_right):
        right_side = int.from_bytes(partition.right_side.bits)
        if fitting := [index for index, top in enumerate(tops) if (top & right_side) == top]:
            closest = max(fitting, key=lambda index: chains[index][-1].n_right)
            chains[closest].append(partition)
            tops[closest] = right_side
        else:
            chains.append([partition])
            tops.append(right_side)

    def pays(chain: list[_Partition]) -> bool:
        n_saved = sum(partition.n_listed * partition.n_splits for partition in chain)
        return n_saved > max(MIN_SAVED_CODES, chain[0].n_categories)

    return list(filter(pays, chains))


def _tabulate(chains: list[list[_Partition]], first_column: int) -> np.ndarray:
    """Build a `Lookup.table`, and give each partition of the chains its column and threshold."""
    n_categories = chains[0][0].n_categories
    table = np.zeros((len(chains), FIRST_CODE + n_categories + 1), np.float32)
    table[:, -1] = np.nan
    for index, chain in enumerate(chains):
        for n_holders, partition in enumerate(reversed(chain), start=1):
            table[index, FIRST_CODE:-1] += partition.right_side.members(n_categories)
            partition.column = first_column + index
            partition.threshold = n_holders
    return table.T
