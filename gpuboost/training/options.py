"""Settings of the engine that no parameter of `train` exposes. The emulation of XGBoost needs them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class SplitOptions(NamedTuple):
    """Limits on the splits that a fit may choose from."""

    one_hot_features: Sequence[int] = ()  # categorical features whose splits part one category from the others
    max_set_apart: int | None = None  # how many categories a split on any other feature may part from the others
    feature_weights: np.ndarray | None = None  # float64 (n_features,): the odds of each in column sampling
