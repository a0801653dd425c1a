"""Cross-validate a compression that has no eval_set.

A model's loss on its own training rows is no fair target, so the model too is refitted in each fold.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuboost.analysis.compression.samples import Sample, Validator
from gpuboost.analysis.rebuild import bin_rows, refit_params
from gpuboost.data.dataset import Dataset
from gpuboost.data.eval_set import EvalSet
from gpuboost.data.reductions import sum_lines
from gpuboost.model.model import Model
from gpuboost.params import check_params
from gpuboost.training.fitting import fit
from gpuboost.training.holdout.units import find_units
from gpuboost.training.plan import STOPPING_PARAMS

MAX_FOLDS = 5
ENOUGH_HELD_ROWS = 6000
MAX_HELD_ROWS = 50_000
LIKE_SIZES = 0.7, 2.0  # the range of X's weight over that of the training rows in which X may be those rows
LIKE_LOSSES = 0.03
WEIGHED_ROWS = 20_000


class Fold(NamedTuple):
    """A model to compress, the rows to do it on, and the held-out rows that score the result, if any."""

    model: Model
    sample: Sample  # to fit rules on
    seen_weight: float  # of the model's training rows
    validator: Validator | None


def seen_weight(model: Model, sample: Sample) -> float:
    """Estimate the weight of the model's training rows: its last round's cover over these rows' mean Hessian."""
    forest = model.forest
    params = model.params
    sample = sample.thinned(WEIGHED_ROWS)
    margins = sample.margins(forest.rounds(0, max(forest.n_rounds - 1, 0)), sample.table(model))
    hessian = float(sum_lines((sample.derivatives(margins)[1] * sample.weights).reshape(-1), sample.backend))
    cover = math.fsum(forest.nodes["cover"][forest.offsets[-1 - forest.trees_per_round : -1]]) * forest.leaf_size
    drawn = params["subsample"] if params["sampling_method"] == "uniform" else 1
    return cover / drawn / hessian * sample.total_weight if cover > 0 and hessian > 0 else math.inf


def make_folds(whole: Fold, rows: EvalSet, n_jobs: int) -> tuple[str, list[Fold]]:
    """Return the name of the validation and its folds.

    They hold refits if those can stand in for the model, and else the model itself, which is the stricter test.

    `rows` has the user's own X, and the labels and weights of `whole.sample`.
    """
    model = whole.model
    sample = whole.sample
    fraction = min(1 / MAX_FOLDS, MAX_HELD_ROWS / len(sample))
    n_folds = min(math.ceil(ENOUGH_HELD_ROWS / (fraction * len(sample))), MAX_FOLDS)
    data = bin_rows(model, rows, sample.backend.name, n_jobs)
    units = find_units(data)
    masks = [sample.draw(fraction, model.params["random_state"], turn, units) for turn in range(n_folds)]
    splits = [(~mask, sample.select(~mask), sample.select(mask)) for mask in masks if 0 < int(mask.sum()) < len(sample)]
    if not splits:
        raise ValueError(f"X has {len(sample)} rows, too few to hold any out. Pass an eval_set.")
    if LIKE_SIZES[0] <= sample.total_weight / whole.seen_weight <= LIKE_SIZES[1]:
        folds = []
        for is_kept, kept, held in splits:
            refitted = _refit(model, data.select(sample.backend.xp.flatnonzero(is_kept)), sample.backend.name, n_jobs)
            folds.append(Fold(refitted, kept, kept.total_weight, Validator(refitted, held)))
        if _stand_in(folds, model):
            return "refits", folds
    return "held_out", [Fold(model, kept, whole.seen_weight, Validator(model, held)) for _, kept, held in splits]


def _refit(model: Model, data: Dataset, device: str, n_jobs: int) -> Model:
    """Fit a model with the same parameters on `data`, whose weights include any class weights."""
    params = refit_params(model) | dict.fromkeys([*STOPPING_PARAMS, "class_weight"])
    params |= {"device": device, "n_jobs": n_jobs}
    return fit(data, check_params(params), None, None, lambda refitted, *_: refitted)


def _stand_in(folds: list[Fold], model: Model) -> bool:
    """Whether the model does on the refits' training rows about as they do.

    It does not if it never saw them, or if its parameters do not tell how it came about, as after a change of rate.
    """
    losses = np.zeros(3)
    for fold in folds:
        sample = fold.sample.thinned(WEIGHED_ROWS)
        assert fold.validator is not None
        losses += [
            Validator(model, sample).mean_loss,
            Validator(fold.model, sample).mean_loss,
            fold.validator.mean_loss,
        ]
    original, seen, unseen = losses.tolist()
    return abs(original - seen) <= abs(unseen - seen) / 2 + LIKE_LOSSES * original
