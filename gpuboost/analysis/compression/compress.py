"""The entry point of compression: choose a few weighted rules among a model's nodes that predict as well as it does."""

import dataclasses
import math
import warnings
from typing import Any, NamedTuple

from gpuboost.analysis.compression.distillation import Recipe, Student
from gpuboost.analysis.compression.path import Compression, Goal, Step
from gpuboost.analysis.compression.refits import Fold, make_folds, seen_weight
from gpuboost.analysis.compression.samples import Sample, Score, Validator, own_loss, with_class_weights
from gpuboost.analysis.rebuild import encode_eval_sets, encode_rows
from gpuboost.data.eval_set import EvalSet
from gpuboost.model.model import Model
from gpuboost.model.prediction import choose_backend
from gpuboost.params import LARGEST, TREE_PER_OUTPUT
from gpuboost.trees.forest import Forest
from gpuboost.utils import param_domains as domains
from gpuboost.utils.errors import ParameterError, blaming, explaining_memory

# The first two recipes need fewer rules. The last, the fallback, tends to the model itself as alpha falls.
SQUARED_ERROR_RECIPE = Recipe(label_fraction=0.5, relief=0.3, fits_probabilities=False)
OTHER_RECIPE = Recipe(label_fraction=0, relief=0.5, fits_probabilities=True)
FAITHFUL_RECIPE = Recipe(label_fraction=0, relief=0, fits_probabilities=False)
ALPHA_STEP = 0.75
MAX_STEPS = 60
AIMED_SHRINKAGE = 10  # the model's leaves for each rule
MAX_RULES = 4000  # for each output; the solver's memory grows with the square
METRIC_NAMES = {"rmse": "squared error", "rmsle": "squared log error"}


class Outcome(NamedTuple):
    """The end of one regularisation path. `is_capped` tells whether it stopped at `max_rules`."""

    forest: Forest
    step: Step
    path: tuple[Step, ...]
    original_loss: float
    is_matched: bool
    is_capped: bool


def compress(
    model: Model, given: EvalSet, eval_set: Any, tolerance: float, max_rules: int | None, device: str, n_jobs: int
) -> tuple[Model, Compression]:
    """Return the compressed model and its report. `Booster.compress` describes the arguments."""
    _check(model, tolerance, max_rules)
    rows = encode_rows(model, given)
    sets = encode_eval_sets(model, eval_set)
    backend = choose_backend(rows.X, device, n_jobs)
    n_leaves = int((model.forest.nodes["left"] < 0).sum()) * model.forest.leaf_size  # a rule has only one output
    max_rules = MAX_RULES * model.forest.n_outputs if max_rules is None else max_rules
    with backend.active(), explaining_memory(backend, "Lower max_rules, or use fewer rows."):
        rows = with_class_weights(model, rows, backend)
        sample = Sample.read(model, rows, backend)
        whole = Fold(model, sample, seen_weight(model, sample), None)
        if sets:
            name, held = sets.popitem()
            with blaming(f"the eval_set {name}"):
                validator = Validator(model, Sample.read(model, with_class_weights(model, held, backend), backend))
            validation = "eval_set"
            folds = [whole._replace(validator=validator)]
        else:
            validation, others = make_folds(whole, rows._replace(X=given.X), n_jobs)
            folds = [whole, *others]
        recipe = SQUARED_ERROR_RECIPE if sample.objective.has_unit_hessian else OTHER_RECIPE
        best = _follow_path(folds, recipe, tolerance, n_leaves, max_rules)
        if not (best.is_matched or best.is_capped):
            other = _follow_path(folds, FAITHFUL_RECIPE, tolerance, n_leaves, max_rules)
            best = min(best, other, key=lambda outcome: outcome.step.loss)

    params = model.params | {"n_estimators": best.forest.n_rounds}
    if model.forest.has_vector_leaves:
        params["multi_strategy"] = TREE_PER_OUTPUT
    smaller = dataclasses.replace(
        model, forest=best.forest, params=params, history=None, is_checkpoint=False, search=None
    )
    metric = own_loss(sample.objective).name
    report = Compression(
        original_leaves=n_leaves,
        metric=METRIC_NAMES.get(metric, metric),
        validation=validation,
        original_loss=best.original_loss,
        tolerance=tolerance,
        is_matched=best.is_matched,
        path=best.path,
        **best.step._asdict(),
    )
    if not best.is_matched:
        _warn(report, max_rules if best.is_capped else None)
    return smaller, report


def _check(model: Model, tolerance: Any, max_rules: Any) -> None:
    if reason := model.objective.why_not_compressible:
        raise ValueError(f"compress does not take the objective {model.objective.name}: {reason}.")
    if not domains.NOT_NEGATIVE.holds(tolerance):
        raise ParameterError(f"tolerance must be {domains.NOT_NEGATIVE.text}, not {tolerance!r}.")
    if max_rules is not None and not (counts := domains.integers(0, LARGEST)).holds(max_rules):
        raise ParameterError(f"max_rules must be {counts.text}, not {max_rules!r}.")


def _follow_path(folds: list[Fold], recipe: Recipe, tolerance: float, n_leaves: int, max_rules: int) -> Outcome:
    """Lower alpha for all folds together. The first fold makes the result, and those with a validator score it."""
    students = [Student(fold.model, fold.sample, recipe, fold.seen_weight) for fold in folds]
    alpha = max(student.largest_alpha() for student in students)
    forests: dict[Step, Forest] = {}
    few_rules = n_leaves / AIMED_SHRINKAGE
    while not (is_capped := students[0].n_rules > max_rules):
        fitted = [student.forest(alpha) for student in students]
        scores = [fold.validator.score(forest) for fold, forest in zip(folds, fitted, strict=True) if fold.validator]
        total = Score(*map(math.fsum, zip(*scores, strict=True)))
        step = Step(alpha, students[0].n_rules, total.loss / total.weight, math.sqrt(total.variance) / total.weight)
        forests[step] = fitted[0]
        goal = Goal((1 + tolerance) * total.original_loss / total.weight, few_rules)
        if goal.is_settled(list(forests)) or alpha == 0 or len(forests) == MAX_STEPS:
            break
        alpha *= ALPHA_STEP
        for student in students:
            student.fit(alpha)
    step = goal.choose(list(forests))
    students[0].fill_covers(forests[step])
    original_loss = total.original_loss / total.weight
    return Outcome(forests[step], step, tuple(forests), original_loss, step.loss <= goal.loss, is_capped)


def _warn(report: Compression, cap: int | None) -> None:
    """Warn that compression missed the model's loss, and suggest what to change."""
    text = f"compress could not match the model's loss, and returns the best that it found. {report.summary}"
    if cap is not None:
        text += f" More than {cap:,} rules may do better: raise max_rules."
    if report.validation != "refits":
        text += (
            " If the model was fitted on the validation rows, its loss there is too low to match: pass an eval_set of"
            " other rows, or all of the training rows with their weights and no eval_set."
        )
    warnings.warn(text, stacklevel=4)
