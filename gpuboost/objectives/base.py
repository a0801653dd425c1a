"""`Objective`, the interface of a loss: its gradients, the labels that it takes, its starting point and its link."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from gpuboost.backends.job import WriteGradients
from gpuboost.backends.protocol import Backend
from gpuboost.data.targets import Targets
from gpuboost.data.weighted_rows import WeightedRows, put_floats
from gpuboost.formulas.gradients import pointwise_gradients
from gpuboost.objectives.formulas.links import apply_link
from gpuboost.utils.arrays import Array, to_host
from gpuboost.utils.grid import Grid
from gpuboost.utils.jit import Formula, is_generated

# Gradients are float32; labels outside these spans would make them overflow or vanish.
SMALLEST_SPAN = 1e-30
LARGEST_LABEL = 1e30

Score = float | list[float]


class Leaves(NamedTuple):
    """Which leaf each row reaches in a round's trees. Leaves are numbered alike on every device and worker."""

    of_rows: Array  # int32 (n_outputs, n_rows): the leaf that each row reaches
    starts: Array  # int64 (n_outputs + 1,): the number of each tree's first leaf
    max_count: int  # at least the number of leaves


# (leaves, the margins before the round, the round's index) -> each leaf's best step, as float64 (max_count,).
FitLeaves = Callable[[Leaves, Array, int], Array]


@dataclasses.dataclass(frozen=True)
class Objective:
    """A loss to minimise. This class has one output for each column of labels and no link; subclasses override that.

    A fit calls `configure`, `check_labels`, `count_outputs`, `best_constant` and then `bind`. In a distributed fit,
    treat every method that takes `targets` as collective.

    Attributes
    ----------
    name : str
        What the user passes as `objective`.
    derivatives : formula or None
        `(label, margin, settings) -> (gradient, hessian)`, which growers compile into their own kernel. None if a
        gradient depends on more than that. `bind` works either way.
    default_metric : str
        The metric that measures this loss.
    settings : tuple of float
        The loss's own parameters, such as the slope of the Huber loss.
    setting_name : str or None
        The parameter whose value `settings` holds.
    default_params : mapping
        Values for unset parameters, without which the objective would be unsafe.
    has_unit_hessian : bool
        Whether every Hessian is 1, which saves the growers work.
    is_classifier : bool
        Whether the labels are classes. Hold-outs and folds are then stratified.
    predicts_class : bool
        Whether `predict` returns the likeliest class in place of the probabilities.
    predicts_labels : bool
        Whether a prediction estimates the label itself. If not, a regressor's `score` is minus the loss, not R².
    deviance_metric : str or None
        The form of the loss that is 0 for a perfect fit, if `default_metric` is not. Compression needs it, since only
        then does a fraction of the loss mean something.
    small_table_rounds : int
        The default number of rounds for a table that is too small to hold rows out.
    margin_scale : float
        See `with_margin_scale`.
    """

    name: str
    derivatives: Formula | None = None
    default_metric: str = "rmse"
    settings: tuple[float, ...] = (0.0,)
    setting_name: str | None = None
    default_params: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False)
    has_unit_hessian: bool = False
    is_classifier: bool = False
    predicts_class: bool = False
    predicts_labels: bool = True
    deviance_metric: str | None = None
    small_table_rounds: int = 180
    margin_scale: float = 1.0

    other_params: ClassVar[tuple[str, ...]] = ()  # the parameters that `configure` reads, beside `setting_name`
    has_quantile_leaves: ClassVar[bool] = False  # a leaf's value is a quantile of its rows, so it needs several
    inverse_link: ClassVar[Any] = None  # a formula from margin to prediction; None is the identity
    spare_bits: ClassVar[int] = 64  # see `gpuboost.formulas.fixed_point.choose_scale`
    is_softmax: ClassVar[bool] = False  # kernels turn a row's margins into probabilities before `derivatives` sees them
    is_ranking: ClassVar[bool] = False
    why_not_compressible: ClassVar[str | None] = None  # the reason for which `compress` refuses the objective
    follows_margins: ClassVar[bool] = True  # whether every round takes its gradients anew

    @property
    def is_builtin(self) -> bool:
        """Whether its code is all gpuboost's own, with none from a user's function."""
        return self.derivatives is None or not is_generated(self.derivatives)

    @property
    def param_names(self) -> tuple[str, ...]:
        """The parameters that configure this objective, and that a fit with any other refuses."""
        return self.other_params if self.setting_name is None else (self.setting_name, *self.other_params)

    @property
    def repeats_launches(self) -> bool:
        """Whether, in one process, the bound functions only allocate arrays and call `each`, alike in every round.

        A GPU then records those launches once, as part of the round's graph.
        """
        return False

    def configure(self, params: Mapping[str, Any]) -> Self:
        """Return a copy with the settings that `params` gives it."""
        if self.setting_name is None or (value := params.get(self.setting_name)) is None:
            return self
        return dataclasses.replace(self, settings=tuple(map(float, np.atleast_1d(value))))

    def with_margin_scale(self, scale: float) -> Self:
        """Return the objective of a fit whose margins are `scale` times those that it would have otherwise.

        Its derivatives are taken at the margins divided by `scale`, and the fit multiplies its steps by `scale`. Only
        the objectives that list `margin_scale` among their parameters have one.
        """
        return self

    @property
    def kernel_settings(self) -> tuple[float, ...]:
        """The numbers that `derivatives` gets."""
        return self.settings

    def check_labels(self, targets: Targets) -> None:
        """Raise `ValueError` if the labels are outside the loss's domain."""
        if targets.highest == math.inf:
            raise ValueError("y contains infinity.")
        if max(-targets.lowest, targets.highest) > LARGEST_LABEL or 0 < targets.span < SMALLEST_SPAN:
            raise ValueError(
                f"y runs from {targets.lowest:g} to {targets.highest:g}. Rescale it: it must stay within "
                f"±{LARGEST_LABEL:g} and vary by at least {SMALLEST_SPAN:g}."
            )

    def count_outputs(self, targets: Targets, num_class: int | None) -> int:
        """Return the number of margins for each row, after checking that the labels suffice to train each one."""
        if num_class is not None:
            raise ValueError("num_class goes only with multi:softprob, multi:softmax and custom objectives.")
        if targets.n_columns > 1:
            n_known = targets.row_layout.global_sum(to_host((~targets.xp.isnan(targets.labels)).sum(axis=1)))
            if not n_known.all():
                raise ValueError(f"Column {n_known.argmin()} of y has no known label: it holds only NaN.")
        return targets.n_columns

    def best_constant(self, targets: Targets, n_outputs: int, backend: Backend) -> Score:
        """Return the `base_score` with the least weighted loss: one number, or a list with one for each output."""
        return as_score([self.best_for_column(column, backend) for column in targets.on(backend).columns()])

    def best_for_column(self, column: Targets, backend: Backend) -> float:
        """Return the constant prediction with the least weighted loss, for one column of known labels."""
        return column.global_mean()

    def penalty_unit(self, targets: Targets) -> float:
        """Return the default `reg_lambda` and `min_child_weight`, for rows of weight 1."""
        return 1.0

    def strata(self, targets: Targets) -> Array | None:
        """Return each row's int64 stratum for stratified hold-outs and folds, or None if there are no strata."""
        if not self.is_classifier or targets.labels.ndim > 1:
            return None
        return targets.xp.rint(targets.labels).astype(np.int64)

    def link(self, score: float) -> float:
        """Return the margin of a prediction. It is the inverse of `inverse_link`."""
        return score

    def intercept(self, base_score: Score, n_outputs: int) -> np.ndarray:
        """Return the margins, of shape (n_outputs,), that `base_score` stands for."""
        scores = np.atleast_1d(base_score)
        if len(scores) not in (1, n_outputs):
            raise ValueError(f"base_score has {len(scores)} values, but the model has {n_outputs} outputs.")
        return np.resize(np.array([self.link(score) for score in scores.tolist()], np.float64), n_outputs)

    def bind(self, targets: Targets, backend: Backend) -> WriteGradients:
        """Do the work that all rounds share, and return the function that computes a round's gradients.

        That function takes float64 `margins` of shape (n_outputs, n_rows) and the round's index. It writes to float32
        `grad_hess` of shape (n_outputs, n_rows, 2), without the rows' weights, which the grower applies.
        """
        rows = WeightedRows(targets, backend)
        settings = put_floats(self.kernel_settings, backend)

        def write_gradients(margins: Array, grad_hess: Array, round_index: int) -> None:
            arguments = rows.labels, rows.n_columns, margins, rows.n_rows, settings, grad_hess
            backend.each(pointwise_gradients, Grid(*margins.shape, cost=2), self.derivatives, *arguments)

        return write_gradients

    def bind_leaves(self, targets: Targets, backend: Backend) -> FitLeaves | None:
        """Return a function that finds the leaves' values once a tree is grown, or None if Newton steps will do."""
        return None

    @property
    def predicts_margins(self) -> bool:
        """Whether predictions equal margins, so that `transform` has nothing to do."""
        return self.inverse_link is None

    def transform(self, margins: Array, backend: Backend) -> None:
        """Turn margins of shape (n_rows, n_outputs) into predictions, in place."""
        if not self.predicts_margins:
            self.transform_trace(margins[:, :, None], backend)

    def transform_trace(self, trace: Array, backend: Backend) -> None:
        """Turn a trace, which is margins of shape (n_rounds, n_outputs, n_rows), into predictions, in place."""
        backend.each(apply_link, Grid(trace.size, cost=1), self.inverse_link, trace)


def as_score(values: list[float]) -> Score:
    """Return the values in the form of `base_score`: a single one is not in a list."""
    return values[0] if len(values) == 1 else values


def require_labels(holds: bool, name: str, wanted: str, targets: Targets, advice: str = "") -> None:
    """Unless `holds`, raise a `ValueError` which says that the objective or metric `name` needs `wanted`."""
    if not holds:
        found = f"y runs from {targets.lowest:g} to {targets.highest:g}"
        raise ValueError(f"{name} needs {wanted}, but {found}. {advice}".rstrip())


def require_one_column(name: str, targets: Targets) -> None:
    if targets.n_columns > 1:
        raise ValueError(f"{name} needs a y of one column, not {targets.n_columns}.")
