"""Finds *stand-ins*: categorical features that determine other features, as a customer's ID does the customer's age.

Target-encoded on the labels, such a feature would take over the effects of the others. A new customer has an unseen ID,
and would then be predicted as if the age said nothing.
"""

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.dataset import Dataset
from gpuboost.training.holdout.copies import sample_bins, sample_rows
from gpuboost.utils.arrays import to_host

MIN_PROFILES = 8  # distinct rows of the fixed features; a feature with fewer seldom meets a new one


def find_stand_ins(data: Dataset, features: list[int], backend: Backend) -> list[int]:
    """Return the `features` within whose categories some numeric features are constant, in a sample. Collective."""
    if not features or not len(data.bins.columns):
        return []
    row_layout = data.targets.row_layout
    sample = sample_rows(data)
    rows = backend.put(sample)
    bins = np.hstack(row_layout.allgather(sample_bins(data, sample, backend)))

    def stands_in(feature: int) -> bool:
        codes = np.concatenate(row_layout.allgather(to_host(backend.put(data.codes[feature])[rows])))
        _, firsts, places = np.unique(codes, return_index=True, return_inverse=True)
        profiles = bins[:, firsts]
        is_fixed = (profiles[:, places] == bins).all(axis=1)
        return len({profile.tobytes() for profile in profiles[is_fixed].T}) >= MIN_PROFILES

    return list(filter(stands_in, features))
