"""Settings that send a grower down each of its paths, by the name that a test's id shows."""

CONTROLS = {
    "leaf-wise": {"grow_policy": "lossguide", "max_leaves": 9, "max_depth": 0},
    "leaf-wise to a depth": {"grow_policy": "lossguide", "max_leaves": 7, "max_depth": 3},
    "level-wise to a number of leaves": {"grow_policy": "depthwise", "max_leaves": 6},
    "post-pruning": {"pruning": "post", "gamma": 0.8},
    "leaf-wise post-pruning": {"pruning": "post", "gamma": 0.8, "grow_policy": "lossguide", "max_leaves": 8},
    "max_delta_step": {"max_delta_step": 0.6, "reg_alpha": 0.3},
    "min_samples_leaf": {"min_samples_leaf": 13},
    "monotone": {"monotone_constraints": {0: 1, 3: -1}},
    "interaction": {"interaction_constraints": [[0, 1], [1, 3]]},
    "all at once": {
        **{"grow_policy": "lossguide", "max_leaves": 7, "pruning": "post", "gamma": 0.2, "max_delta_step": 1},
        **{"min_samples_leaf": 6, "monotone_constraints": {3: 1}, "interaction_constraints": [[0, 2, 3]]},
    },
}

SAMPLINGS = {
    "rows": {"subsample": 0.6},
    "rows by gradient": {"subsample": 0.3, "sampling_method": "gradient_based"},
    "features": {"colsample_bytree": 0.8, "colsample_bylevel": 0.7, "colsample_bynode": 0.5},
    "thresholds": {"n_thresholds": 3},
    "with undone splits": {"subsample": 0.5, "colsample_bynode": 0.5, "max_leaves": 6, "min_samples_leaf": 300},
}

SETTINGS = CONTROLS | SAMPLINGS | {"no depth limit": {"max_depth": 0}, "by tree": {"colsample_bytree": 0.5}}
