"""The table of training parameters, each with its name, default, valid values and help, and the checks against it."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gpuboost import peer_names
from gpuboost.utils import param_domains as domains
from gpuboost.utils.errors import ParameterError
from gpuboost.utils.param_domains import Domain
from gpuboost.utils.suggestions import suggest

LARGEST = 2**31 - 1
MAX_FEATURE_BINS = 1 << 16
MAX_CLASSES = 10_000
MACHINE_PARAMS = ("device", "n_jobs", "verbose", "callbacks", "importance_type")  # a model does not record them
BINNING_PARAMS = ("max_bin", "categorical_features")  # they belong to the Dataset
TREE_PER_OUTPUT, VECTOR_LEAVES = "one_output_per_tree", "multi_output_tree"  # the values of multi_strategy


def _param(default: Any, domain: Domain, help: str, unset: str | None = None) -> Any:
    """Declare a parameter. `unset` says what an unset one becomes, if that is not always `default`."""
    return dataclasses.field(default=default, metadata={"domain": domain, "help": help, "unset": unset})


_METRIC = domains.TEXT | domains.FUNCTION
_VERBOSITY = Domain("True or False", lambda value: isinstance(value, bool | np.bool_), bool) | domains.integers(
    -1, LARGEST
)
_CALLBACK = Domain("a Callback", lambda value: hasattr(value, "after_round"))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Params:
    """The settings of one fit. Where a field has an `unset` text, `gpuboost.training.defaults` picks its value."""

    objective: Any = _param(
        "reg:squarederror",
        domains.TEXT | domains.FUNCTION,
        "The loss to minimise: a function that returns its gradient and Hessian, or a name.",
    )
    n_estimators: int = _param(
        200,
        domains.integers(0, LARGEST),
        "The number of boosting rounds. A round adds one tree, or one for each output; see multi_strategy.",
        unset="the fit is untuned. Held-out rows decide the number. If they are too few, it is 150 to 550, by "
        "objective, and twice that for vector leaves.",
    )
    effort: str = _param(
        "normal",
        domains.one_of("normal", "high"),
        "How hard an untuned fit tries. A high effort also derives features from the columns and averages "
        "several fits, in about five times as long. It needs n_estimators and early_stopping_rounds to be unset.",
    )
    learning_rate: float = _param(
        0.1,
        domains.POSITIVE,
        "The factor by which every leaf value is shrunk.",
        unset="0.1 if n_estimators is set. An untuned fit searches for a rate of 0.025 or more, or uses 0.05 where it "
        "does not search.",
    )

    max_depth: int = _param(
        6,
        domains.integers(0, LARGEST),
        "The most splits between a root and a leaf; 0 is no limit.",
        unset="6 if n_estimators is set, or 0 if you ask for leaf-wise growth. An untuned fit uses that of the recipe "
        "that its search prefers, from 2 up.",
    )
    max_leaves: int = _param(
        0,
        domains.integers(0, LARGEST),
        "The most leaves of a tree; 0 is no limit.",
        unset='0, or 31 if grow_policy is "lossguide" and max_depth is unset. The deep recipe of an untuned fit has '
        "48 or more.",
    )
    grow_policy: str = _param(
        "depthwise",
        domains.one_of("depthwise", "lossguide"),
        "Split the shallowest nodes first, or those of the highest gain (leaf-wise growth).",
        unset='"depthwise", or "lossguide" if max_leaves is set or chosen.',
    )
    pruning: str = _param(
        "pre",
        domains.one_of("pre", "post"),
        "Stop at a split that gains less than gamma, or grow on and prune such splits afterwards.",
    )
    multi_strategy: str = _param(
        TREE_PER_OUTPUT,
        domains.one_of(TREE_PER_OUTPUT, VECTOR_LEAVES),
        "With several classes, targets or quantiles: grow a tree for each of them in a round, or one tree with a "
        "vector in each leaf.",
        unset='"one_output_per_tree" if n_estimators is set. An untuned fit with 5 outputs or more takes '
        '"multi_output_tree" if the search prefers that. Softmax also takes it for more than 64 classes, or for 5 or '
        "more on under 1,000 rows.",
    )
    max_bin: int | None = _param(
        256,
        domains.integers(2, MAX_FEATURE_BINS),
        "The most bins of a feature, counting the one for missing values. None gives each distinct value its own bin. "
        "It belongs to the Dataset, if you make one.",
    )
    categorical_features: list[Any] | None = _param(
        None,
        domains.MASK | domains.FEATURES,
        "Columns of numbers to read as categories. Text and category columns always are. It belongs to the Dataset, "
        "if you make one.",
    )
    cat_smooth: float = _param(
        10.0,
        domains.NOT_NEGATIVE,
        "The smoothing of target encoding, by which categories are ordered. A category's mean is pulled towards the "
        "overall mean as if it had up to this many more average rows. Raise it to trust rare categories less.",
    )

    reg_lambda: float = _param(
        1.0,
        domains.NOT_NEGATIVE,
        "The L2 penalty on leaf values.",
        unset="1, or the mean sample weight if that is less. An untuned softmax fit halves it. Pseudo-Huber scales it "
        "to the labels, and squared log error uses 0, as do quantiles with fractional weights. The search of an "
        "untuned fit may multiply it by up to 3.",
    )
    reg_alpha: float = _param(0.0, domains.NOT_NEGATIVE, "The L1 penalty on leaf values.")
    gamma: float = _param(
        0.0, domains.NOT_NEGATIVE, "The least gain for which a split is made. XGBoost's gamma is twice this."
    )
    min_child_weight: float = _param(
        1.0,
        domains.NOT_NEGATIVE,
        "The least sum of weighted Hessians in a leaf. For squared error, that is the weight of its rows.",
        unset="1, or the mean sample weight if that is less. An untuned softmax fit halves it, and from 1,000 rows "
        "also divides it by the number of classes, as any softmax fit with vector leaves does. Pseudo-Huber scales it "
        "to the labels, squared log error uses 0, and absolute error and quantiles use up to 20. The search of an "
        "untuned fit may lower it.",
    )
    min_samples_leaf: int = _param(
        1,
        domains.integers(1, LARGEST),
        "The fewest rows of a leaf, whatever they weigh.",
        unset="1, or up to 20 for absolute error and quantiles with fractional weights.",
    )
    max_delta_step: float = _param(
        0.0,
        domains.NOT_NEGATIVE,
        "The largest size of a leaf value before the learning rate; 0 is no limit.",
        unset="0, but 0.7 for Poisson, 3 for gamma, 1 for Cox, and 5 or more for logistic or extreme AFT.",
    )
    monotone_constraints: Any = _param(
        None,
        domains.lists_of(domains.DIRECTION, "a list of -1, 0 or 1 for each feature")
        | domains.dicts_of(domains.FEATURE, domains.DIRECTION, "a dict of those by column name or index"),
        "Features along which the margin may only rise (1) or only fall (-1).",
    )
    interaction_constraints: Any = _param(
        None,
        domains.lists_of(domains.FEATURES, "a list of lists of column names or indices"),
        "Groups of features; all splits on the way to a leaf lie in one group. An unlisted feature stays alone.",
    )

    subsample: float = _param(
        1.0,
        domains.FRACTION,
        "The fraction of rows that each round draws.",
        unset="1 if n_estimators is set or there are under 1,000 rows. Otherwise 0.7.",
    )
    sampling_method: str = _param(
        "uniform",
        domains.one_of("uniform", "gradient_based"),
        "Draw rows with equal probability, or favour those with large gradients.",
        unset='"uniform". An untuned fit from 1,000 rows uses "gradient_based", unless subsample is set.',
    )
    colsample_bytree: float = _param(
        1.0, domains.FRACTION, "The fraction of features that each tree draws, rounded down."
    )
    colsample_bylevel: float = _param(1.0, domains.FRACTION, "The fraction of a tree's features that each level draws.")
    colsample_bynode: float = _param(
        1.0,
        domains.FRACTION,
        "The fraction of a level's features that each node draws.",
        unset="1 if n_estimators is set. An untuned fit uses that of its recipe, from 0.35 to 0.7.",
    )
    n_thresholds: int = _param(
        0,
        domains.integers(0, 255),
        "About how many of a feature's thresholds each node draws; 0 is all. A few make a smoother model, as in "
        "extremely randomised trees.",
        unset="0 if n_estimators is set. An untuned fit uses that of its recipe, from 2 to 8.",
    )
    random_state: int = _param(0, domains.SEED, "The seed of all sampling, hold-outs and folds.")

    base_score: float | list[float] | None = _param(
        None,
        domains.FINITE | domains.lists_of(domains.FINITE, "a list of one for each output", 1),
        "The prediction before any tree; for softmax, the margins.",
        unset="the constant with the least loss.",
    )
    num_class: int | None = _param(
        None,
        domains.integers(2, MAX_CLASSES),
        "The number of classes, for softmax and custom objectives.",
        unset="the largest label plus 1 for softmax, or a classifier's number of classes.",
    )
    softmax_hessian: str | None = _param(
        None,
        domains.one_of("diagonal", "residual", "doubled"),
        "The Hessian that softmax uses: p(1 - p), abs(p - y) or 2p(1 - p).",
        unset='"diagonal", or "residual" if the learning rate may exceed 0.5.',
    )
    class_weight: Any = _param(
        None,
        domains.one_of("balanced")
        | domains.dicts_of(domains.ANYTHING, domains.NOT_NEGATIVE, "a dict of weights by label")
        | domains.lists_of(domains.NOT_NEGATIVE, "a list of one weight for each class"),
        "Factors for the weights of each class's rows. With balanced, every class weighs the same in total.",
    )
    scale_pos_weight: float = _param(1.0, domains.POSITIVE, "The factor for the logistic loss of positive labels.")
    margin_scale: float = _param(
        1.0,
        domains.reals("a number from 0.1 to 10", lambda value: 0.1 <= value <= 10),
        "The factor by which a logistic or softmax fit multiplies its margins, as in temperature scaling. Below 1, it "
        "makes the probabilities less sure.",
        unset="1, unless the search of an untuned fit finds a better one.",
    )
    huber_slope: float = _param(
        1.0, domains.POSITIVE, "The size of residual at which the pseudo-Huber loss turns from quadratic to linear."
    )
    quantile_alpha: float | list[float] = _param(
        0.5,
        domains.PROPER_FRACTION | domains.lists_of(domains.PROPER_FRACTION, "a list of those", 1),
        "The quantiles that reg:quantileerror predicts.",
    )
    tweedie_variance_power: float = _param(
        1.5,
        domains.reals("a number from 1 to below 2", lambda value: 1 <= value < 2),
        "How the variance of reg:tweedie grows with the mean: from Poisson (1) to gamma (2).",
    )
    aft_loss_distribution: str = _param(
        "normal",
        domains.one_of("normal", "logistic", "extreme"),
        "For survival:aft, the distribution of the noise in the logarithm of a survival time.",
    )
    aft_loss_distribution_scale: float = _param(1.0, domains.POSITIVE, "For survival:aft, the scale of that noise.")

    eval_metric: Any = _param(
        None,
        _METRIC | domains.lists_of(_METRIC, "a list of those", 1),
        "What to measure on each evaluation set. Early stopping watches the last one.",
        unset="the objective's own loss.",
    )
    early_stopping_rounds: int | None = _param(
        None,
        domains.integers(1, LARGEST),
        "Stop after this many rounds without a new best score, and keep the best round. With no eval_set, rows are "
        "held out for it.",
    )
    validation_fraction: float = _param(
        0.2,
        domains.PROPER_FRACTION,
        "The fraction of rows held out for an untuned fit's search, or for early stopping with no eval_set.",
        unset="0.2, or 100,000 rows if that is fewer.",
    )
    validation_rows: str = _param(
        "random", domains.one_of("random", "last"), "Which rows to hold out: the last ones suit a table in time order."
    )
    callbacks: Any = _param(
        None,
        domains.lists_of(_CALLBACK, "a list of Callback objects"),
        "Objects that set the learning rate or act after each round; see `gpuboost.callbacks`.",
    )
    verbose: bool | int | None = _param(
        None,
        _VERBOSITY,
        "Whether to show a progress bar, or the number of rounds between printed scores.",
        unset="a bar on long interactive fits.",
    )
    importance_type: str = _param(
        "gain", domains.one_of("gain", "cover", "count"), "What an estimator's `feature_importances_` adds up."
    )
    device: str = _param("auto", domains.DEVICE, 'Where to run; "auto" is the GPU if one works.')
    n_jobs: int = _param(-1, domains.JOBS, "CPU threads; -1 is one for each core, -2 one fewer, and so on.")


FIELDS = {field.name: field for field in dataclasses.fields(Params)}


def check_names(names: Iterable[str], extra_names: Iterable[str] = ()) -> None:
    """Refuse an unknown parameter, and suggest what was meant. `extra_names` are those that a subclass adds."""
    known = {*FIELDS, *extra_names}
    for name in names:
        if name not in known:
            advice = suggest(name, known | {"folds"} if name == "nfold" else known, peer_names.PARAMETERS)
            raise ParameterError(f"Unknown parameter {name!r}.{advice}")


def check_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Check parameters, and return those that are set as plain Python values. None is unset, except for `max_bin`."""
    check_names(params)
    checked = {}
    for name, value in params.items():
        if value is not None:
            domain = FIELDS[name].metadata["domain"]
            if not domain.holds(value):
                raise ParameterError(f"{name} must be {domain.text}, not {value!r}.")
            checked[name] = domain.convert(value)
        elif name == "max_bin":
            checked[name] = None
    return checked
