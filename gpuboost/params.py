"""Every parameter once: its name, default, range and help."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gpuboost import peer_names
from gpuboost.utils import param_domains as of
from gpuboost.utils.errors import ParameterError
from gpuboost.utils.param_domains import Domain
from gpuboost.utils.suggestions import suggest

LARGEST = 2**31 - 1
MAX_FEATURE_BINS = 1 << 16
MAX_CLASSES = 10_000
MACHINE_PARAMS = ("device", "n_jobs", "verbose", "callbacks", "importance_type")  # a model does not record them
BINNING_PARAMS = ("max_bin", "categorical_features")  # they belong to the Dataset


def _param(default: Any, domain: Domain, help: str) -> Any:
    return dataclasses.field(default=default, metadata={"domain": domain, "help": help})


_METRIC = of.TEXT | of.FUNCTION
_VERBOSITY = Domain("True or False", lambda value: isinstance(value, bool | np.bool_), bool) | of.integers(-1, LARGEST)
_CALLBACK = Domain("a Callback", lambda value: hasattr(value, "after_round"))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Params:
    """The settings of one fit. `gpuboost.training.defaults` replaces the defaults that depend on the data."""

    objective: Any = _param(
        "reg:squarederror",
        of.TEXT | of.FUNCTION,
        "The loss. The classifier picks it from the labels.",
    )
    n_estimators: int = _param(200, of.integers(0, LARGEST), "Boosting rounds; a round adds one tree for each output.")
    learning_rate: float = _param(0.1, of.POSITIVE, "Multiplies every leaf value.")

    max_depth: int = _param(6, of.integers(0, LARGEST), "The most splits between a root and a leaf; 0 is no limit.")
    max_leaves: int = _param(0, of.integers(0, LARGEST), "The most leaves of a tree; 0 is no limit.")
    grow_policy: str = _param(
        "depthwise", of.one_of("depthwise", "lossguide"), "Which splits come first: the shallowest, or the best."
    )
    pruning: str = _param(
        "pre", of.one_of("pre", "post"), "Stop at a split that does not pay, or grow on and prune back by gamma."
    )
    max_bin: int | None = _param(
        256,
        of.integers(2, MAX_FEATURE_BINS),
        "The most bins of a feature, counting its missing bin. None: every midpoint.",
    )
    categorical_features: list[Any] | None = _param(
        None, of.MASK | of.FEATURES, "Columns of numbers to read as categories. Text and category columns always are."
    )
    cat_smooth: float = _param(10.0, of.NOT_NEGATIVE, "The most rows of no effect added to a category's statistic.")

    reg_lambda: float = _param(1.0, of.NOT_NEGATIVE, "L2 penalty on leaf values.")
    reg_alpha: float = _param(0.0, of.NOT_NEGATIVE, "L1 penalty on leaf values.")
    gamma: float = _param(0.0, of.NOT_NEGATIVE, "The price of one more leaf; half of XGBoost's gamma.")
    min_child_weight: float = _param(1.0, of.NOT_NEGATIVE, "The least Hessian sum of a leaf.")
    min_samples_leaf: int = _param(1, of.integers(1, LARGEST), "The fewest rows of a leaf, whatever they weigh.")
    max_delta_step: float = _param(
        0.0, of.NOT_NEGATIVE, "The largest size of a leaf value before the learning rate; 0 is no limit."
    )
    monotone_constraints: Any = _param(
        None,
        of.lists_of(of.DIRECTION, "a list of -1, 0 or 1 for each feature")
        | of.dicts_of(of.FEATURE, of.DIRECTION, "a dict of those by column name or index"),
        "Features along which the margin may only rise (1) or only fall (-1).",
    )
    interaction_constraints: Any = _param(
        None,
        of.lists_of(of.FEATURES, "a list of lists of column names or indices"),
        "Groups of features; all splits on the way to a leaf lie in one group. An unlisted feature stays alone.",
    )

    subsample: float = _param(1.0, of.FRACTION, "The share of rows that each round draws.")
    sampling_method: str = _param(
        "uniform", of.one_of("uniform", "gradient_based"), "Draw rows evenly, or by the size of their gradients."
    )
    colsample_bytree: float = _param(1.0, of.FRACTION, "The share of features that each tree draws, rounded down.")
    colsample_bylevel: float = _param(1.0, of.FRACTION, "The share of a tree's features that each level draws.")
    colsample_bynode: float = _param(1.0, of.FRACTION, "The share of a level's features that each node draws.")
    random_state: int = _param(0, of.SEED, "Seeds all sampling, hold-outs and folds.")

    base_score: float | list[float] | None = _param(
        None,
        of.FINITE | of.lists_of(of.FINITE, "a list of one for each output", 1),
        "The prediction before any tree; for softmax, the margins. Unset: the best constant.",
    )
    num_class: int | None = _param(
        None, of.integers(2, MAX_CLASSES), "The number of classes for softmax. Unset: the largest label plus 1."
    )
    softmax_hessian: str | None = _param(
        None,
        of.one_of("diagonal", "residual", "doubled"),
        "The Hessian of softmax: p(1 - p), |p - y| or 2p(1 - p). Unset: the first, or the second at rates above 0.5.",
    )
    class_weight: Any = _param(
        None,
        of.one_of("balanced")
        | of.dicts_of(of.ANYTHING, of.NOT_NEGATIVE, "a dict of weights by label")
        | of.lists_of(of.NOT_NEGATIVE, "a list of one weight for each class"),
        "Multiplies the weights of each class's rows.",
    )
    scale_pos_weight: float = _param(1.0, of.POSITIVE, "Multiplies the logistic loss of positive labels.")
    huber_slope: float = _param(1.0, of.POSITIVE, "Where the pseudo-Huber loss turns from square to straight.")
    quantile_alpha: float | list[float] = _param(
        0.5, of.PROPER_FRACTION | of.lists_of(of.PROPER_FRACTION, "a list of those", 1), "The quantiles to predict."
    )
    tweedie_variance_power: float = _param(
        1.5, of.reals("a number from 1 to below 2", lambda value: 1 <= value < 2), "From Poisson (1) to gamma (2)."
    )
    aft_loss_distribution: str = _param(
        "normal", of.one_of("normal", "logistic", "extreme"), "The noise in the logarithm of a survival time."
    )
    aft_loss_distribution_scale: float = _param(1.0, of.POSITIVE, "The scale of that noise.")

    eval_metric: Any = _param(
        None,
        _METRIC | of.lists_of(_METRIC, "a list of those", 1),
        "What to measure on each evaluation set; the last one stops a fit. Unset: the objective's own loss.",
    )
    early_stopping_rounds: int | None = _param(
        None, of.integers(1, LARGEST), "Stop after this many rounds without a new best, and keep the best."
    )
    validation_fraction: float = _param(0.2, of.PROPER_FRACTION, "The share of rows to hold out, with no eval_set.")
    validation_rows: str = _param(
        "random", of.one_of("random", "last"), "Which rows to hold out: the last ones suit a table in time order."
    )
    callbacks: Any = _param(None, of.lists_of(_CALLBACK, "a list of Callback objects"), "See `gpuboost.callbacks`.")
    verbose: bool | int | None = _param(
        None,
        _VERBOSITY,
        "Whether to show a progress bar, or the rounds between printed scores. Unset: a bar on long fits.",
    )
    importance_type: str = _param(
        "gain", of.one_of("gain", "cover", "count"), "What an estimator's `feature_importances_` adds up."
    )
    device: str = _param("auto", of.DEVICE, 'Where to run; "auto" is the GPU if one works.')
    n_jobs: int = _param(-1, of.JOBS, "CPU threads; -1 is one for each core, -2 one fewer, and so on.")


FIELDS = {field.name: field for field in dataclasses.fields(Params)}


def check_names(names: Iterable[str], own: Iterable[str] = ()) -> None:
    """`own` are those that a subclass of an estimator adds."""
    known = {*FIELDS, *own}
    for name in names:
        if name not in known:
            advice = suggest(name, known | {"folds"} if name == "nfold" else known, peer_names.PARAMETERS)
            raise ParameterError(f"Unknown parameter {name!r}.{advice}")


def check_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters that are set, as plain Python values. None means unset, except for `max_bin`."""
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


def describe_params() -> str:
    """The Parameters section of a docstring."""
    lines = ["Parameters", "----------"]
    for name, field in FIELDS.items():
        default = "" if field.default is None else f", default {field.default!r}"
        lines += [f"{name} : {field.metadata['domain'].text}{default}", f"    {field.metadata['help']}"]
    return "".join(f"\n    {line}" for line in lines) + "\n"
