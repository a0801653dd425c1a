"""Finds the categorical features that fix other features, as a customer's ID fixes the customer's age.

Ordered by their plain effects they would stand in for those features, and a new customer's would count for nothing.
"""

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.dataset import Dataset
from gpuboost.training.holdout.copies import sample_bins, sample_rows
from gpuboost.utils.arrays import to_host

MIN_PROFILES = 8  # distinct rows of the fixed features; a feature of fewer kinds seldom meets a new one


def find_stand_ins(data: Dataset, features: list[int], backend: Backend) -> list[int]:
    """Those of `features` within whose categories some numeric features are constant, judged by a sample of rows."""
    if not features or not len(data.bins.columns):
        return []
    sample, row_layout = sample_rows(data), data.targets.row_layout
    rows, bins = backend.put(sample), np.hstack(row_layout.allgather(sample_bins(data, sample, backend)))

    def stands_in(feature: int) -> bool:
        codes = np.concatenate(row_layout.allgather(to_host(backend.put(data.codes[feature])[rows])))
        _, firsts, places = np.unique(codes, return_index=True, return_inverse=True)
        profiles = bins[:, firsts]
        is_fixed = (profiles[:, places] == bins).all(axis=1)
        return len({profile.tobytes() for profile in profiles[is_fixed].T}) >= MIN_PROFILES

    return list(filter(stands_in, features))
