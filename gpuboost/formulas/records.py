"""The NumPy record types that formulas work on. The CUDA backend declares C++ structs with the same fields."""

import numpy as np


def record(integers: str, floats: str = "") -> np.dtype:
    """Return a dtype with int64 fields and then float64 fields, from names separated by spaces."""
    return np.dtype([(name, "i8") for name in integers.split()] + [(name, "f8") for name in floats.split()])


# What stays the same for a whole fit. `weight_scale` is the power of two by which the Dataset multiplied its weights.
TREE_PARAMS = record(
    "seed max_depth max_leaves is_best_first prunes_after is_bounded min_rows spare_bits draws_by_gradient "
    "n_tree_features n_level_features n_node_features n_thresholds n_group_words adds_in_float32",
    "reg_lambda reg_alpha gamma min_child_weight max_delta_step subsample weight_scale",
)
# One tree's penalties and limits in one round's fixed-point units. A `*_unit` converts a result back to the user's.
SCALED_PARAMS = record(
    "round_key is_bounded n_thresholds",
    "l1 l2 min_hessian gamma largest_step gain_unit value_unit cover_unit gradient_scale hessian_scale chance_scale",
)
# What a grower writes. `left` and `parent` index the grower's batch; a leaf and a root have -1 there.
TREE_NODE = np.dtype(
    [
        ("value", "f8"),
        ("gain", "f8"),
        ("cover", "f8"),
        ("lower", "f8"),  # the bounds of its step, in fixed-point units
        ("upper", "f8"),
        ("worth", "f8"),  # what the split lowers the penalised loss by; after pruning, with all splits below it
        ("weakest", "f8"),  # the least gain from the root down to this split
        ("path", "i8"),  # a hash of the seed, the round, the tree and the turns that lead here
        ("left", "i4"),
        ("feature", "i4"),  # a column of bins
        ("last_left_bin", "i4"),
        ("default_left", "i4"),
        ("parent", "i4"),
        ("depth", "i4"),
    ]
)
# A column of bins. `place` counts the dense ones first and then the sparse. `direction` is its monotone constraint.
COLUMN = np.dtype([(name, "i4") for name in ("feature", "place", "n_bins", "has_missing", "direction")])

# A step of a SHAP program. An edge has the index of the node that it leads to.
SHAP_STEP = np.dtype(
    [
        ("threshold", "f8"),
        ("set_start", "i8"),  # as in `Packed`, but -1 for a split on a threshold
        ("kind", "i4"),
        ("depth", "i4"),
        ("feature", "i4"),
        ("output", "i4"),
        ("edge", "i4"),  # into this split
        ("near", "i4"),  # into the child that comes next after opening, or came last before closing
        ("far", "i4"),
        ("default_turn", "i4"),
        ("earlier_depth", "i4"),  # of the nearest split above on the same feature, or -1
        ("earlier_turn", "i4"),  # which way the path goes there
    ]
)

# For the scans of `gpuboost.formulas.sparse`. A row's node and its fixed-point gradient and Hessian:
MARK = record("node", "g h")
# A node of the frontier: its index among the tree nodes, its sums, and its best candidate before the scan.
SEARCHED = record("index tree n_rows key", "g h score")
# What a scan knows of one node: the sums so far, those of its missing rows, and its best candidate. `lower_h` is the
# Hessian sum below the common bin. `next` links the nodes that the current column has met; others have `last_bin` -1.
TALLY = record("last_bin n_rows n_missing next key", "g h missing_g missing_h lower_h score left_g left_h")
