"""Facts about XGBoost that its files rely on but do not state: its version, its defaults and its scale of gains."""

from typing import Any

VERSION = [3, 5, 0]  # whose conventions an exported document follows
GAIN_FACTOR = 2  # XGBoost leaves the 1/2 out of gains and gamma

HINGE_NAME = "binary:hinge"
EXPECTILE_NAME = "reg:expectileerror"
FOREIGN_OBJECTIVES = (HINGE_NAME, EXPECTILE_NAME)  # the native interface lacks these
MIN_GAP = 1e-6  # between two expectiles

# XGBoost's defaults for the parameters that gpuboost's grower takes under the same name.
TREE_DEFAULTS: dict[str, Any] = {
    "max_depth": 6,
    "max_leaves": 0,
    "grow_policy": "depthwise",
    "sampling_method": "uniform",
    "reg_lambda": 1.0,
    "reg_alpha": 0.0,
    "gamma": 0.0,
    "min_child_weight": 1.0,
    "max_delta_step": 0.0,
    "subsample": 1.0,
    "colsample_bytree": 1.0,
    "colsample_bylevel": 1.0,
    "colsample_bynode": 1.0,
}
# With those of the other parameters that an import reads from a booster's configuration.
TRAINING_DEFAULTS: dict[str, Any] = TREE_DEFAULTS | {
    "learning_rate": 0.3,
    "max_bin": 256,
    "monotone_constraints": (),
    "interaction_constraints": (),
    "random_state": 0,
}
