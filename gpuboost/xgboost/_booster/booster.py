"""The `Booster`: training a round at a time, evaluation and slicing."""

import dataclasses
import numbers
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from gpuboost.trees.forest import join_forests
from gpuboost.utils.arrays import Array, as_array
from gpuboost.xgboost._booster.grow import Growth, Idling
from gpuboost.xgboost._booster.inspection import Inspecting
from gpuboost.xgboost._booster.prediction import Predicting
from gpuboost.xgboost._booster.refresh import Revision
from gpuboost.xgboost._booster.state import Parameters
from gpuboost.xgboost._booster.updater import Gradients, Session, watch
from gpuboost.xgboost._data.matrix import DMatrix
from gpuboost.xgboost._settings.metrics import metric_names, score_of_no_rows
from gpuboost.xgboost._settings.translation import in_float32
from gpuboost.xgboost.config import XGBoostError, as_xgboost_error
from gpuboost.xgboost.objective import Objective

Evals = Sequence[tuple[DMatrix, str]]
CustomObjective = Callable[[np.ndarray, DMatrix], tuple[Any, Any]] | Objective
CustomMetric = Callable[[np.ndarray, DMatrix], Any]  # gives (name, value), or a list of those


class Booster(Predicting, Inspecting):
    """A model with its parameters. `model_file` is a path, the bytes of `save_raw`, or a Booster to copy."""

    def __init__(
        self, params: Parameters | None = None, cache: Sequence[DMatrix] | None = None, model_file: Any = None
    ) -> None:
        super().__init__()
        if isinstance(model_file, Booster):
            vars(self).update(model_file.__getstate__())
        elif isinstance(model_file, str | os.PathLike | bytes | bytearray):
            self.load_model(model_file)
        elif model_file is not None:
            raise TypeError(f"Unknown type of model_file: {type(model_file)}.")
        for matrix in cache or ():
            self._meet(matrix)
        self.set_param(params or {})

    def update(self, dtrain: DMatrix, iteration: int, fobj: CustomObjective | None = None) -> None:
        """Add a round. Bins and margins are kept from one call to the next."""
        if fobj is None:
            self._advance(dtrain)
        else:
            self.boost(dtrain, iteration, fobj=fobj)

    def boost(
        self, dtrain: DMatrix, iteration: int, grad: Any = None, hess: Any = None, fobj: CustomObjective | None = None
    ) -> None:
        """Add a round that fits the given gradients and Hessians, or those of `fobj`. Weights are not applied."""
        if (fobj is None) == (grad is None) or (grad is None) != (hess is None):
            raise ValueError("Provide either the objective, or the gradient and hessian, not both.")
        self._meet(dtrain)
        if fobj is not None:
            if self._session is not None and self._session.serves(dtrain, is_custom=True):
                margins = self._shaped(self._session.training_margins(), is_margin=True, strict_shape=False)
            else:
                is_first = self._settings["process_type"] == "update" and self._earlier is None
                start = self._margins(dtrain, 0, 0 if is_first else self.num_boosted_rounds())
                margins = self._shaped(start.copy(), is_margin=True, strict_shape=False)
            grad, hess = fobj(iteration, margins, dtrain) if isinstance(fobj, Objective) else fobj(margins, dtrain)
        self._advance(dtrain, (_by_row(grad, dtrain.num_row()), _by_row(hess, dtrain.num_row())))

    def _advance(self, matrix: DMatrix, gradients: Gradients | None = None, n_wanted: int = 1) -> None:
        """`n_wanted` rounds are likely to come with nothing changed between them, and may be grown at once."""
        with as_xgboost_error():
            if self._session is None or not self._session.serves(matrix, gradients is not None):
                self.reset()._meet(matrix)
                self._session = self._open_session(matrix, gradients, n_wanted)
                if not self._settings["eval_metric"]:  # later metrics join the default one
                    self._settings.update({"eval_metric": metric_names(self._settings)})
            try:
                self._session.advance(gradients, n_wanted)
            except BaseException:
                self.reset()  # the grower's margins are void
                raise

    def _open_session(self, matrix: DMatrix, gradients: Gradients | None, n_wanted: int) -> Session:
        start, settings = self._model(matrix), self._settings
        if settings["process_type"] == "default":
            self._earlier = None
            if not matrix.num_row():
                return Idling(matrix, self._labels, start, settings, gradients)
            return Growth(matrix, self._labels, start, self._fitted is None, settings, gradients, n_wanted)
        earlier = self._earlier or start.forest
        if self._earlier is None:
            start = dataclasses.replace(start, forest=earlier.trees(0, 0, earlier.intercept))
        if not earlier.n_trees:
            raise XGBoostError("process_type=update needs trees to update. Pass a model as xgb_model.")
        session, self._earlier = Revision(matrix, self._labels, start, earlier, settings, gradients), earlier
        return session

    def eval_set(
        self, evals: Evals, iteration: int = 0, feval: CustomMetric | None = None, output_margin: bool = True
    ) -> str:
        """A line with every metric of every (matrix, name)."""
        scores = [(*score, 17) for score in self._evaluate(evals)]
        scores += [(*score, 6) for score in self._evaluate_custom(evals, feval, output_margin)]
        cells = (f"\t{name}-{metric}:{value:.{digits}f}" for name, metric, value, digits in scores)
        return f"[{iteration}]{''.join(cells)}"

    def eval(self, data: DMatrix, name: str = "eval", iteration: int = 0) -> str:
        return self.eval_set([(data, name)], iteration)

    def _evaluate(self, evals: Evals) -> list[tuple[str, str, float]]:
        """The set's name, the metric's name and the score, for each built-in metric."""
        for matrix, name in evals:
            self._meet(matrix)
            if not isinstance(name, str):
                raise TypeError(f"The name of an evaluation set must be a string, not {type(name).__name__}.")
        with as_xgboost_error():
            return [(name, *score) for matrix, name in evals for score in self._scores(matrix).items()]

    def _scores(self, matrix: DMatrix) -> dict[str, float]:
        if not matrix.num_row():
            self._settings.warn("Empty dataset: an evaluation set has no rows, so its scores mean nothing.")
            return {name: score_of_no_rows(name) for name in metric_names(self._settings)}
        if self._session is not None:
            return self._session.scores(matrix)
        model, backend = self._model(matrix), self._settings.backend(matrix._location)
        with backend.active():
            return watch(matrix, self._labels, model, model.categories, self._settings, backend, True).add_model(model)

    def _evaluate_custom(
        self, evals: Evals, feval: CustomMetric | None, output_margin: bool
    ) -> list[tuple[str, str, float]]:
        scores = []
        for matrix, name in evals if feval is not None else ():
            result = feval(self.predict(matrix, output_margin=output_margin), matrix)  # type: ignore[misc]
            scores += [
                (name, metric, float(value)) for metric, value in (result if isinstance(result, list) else [result])
            ]
        return scores

    def __getitem__(self, rounds: Any) -> Self:
        """A round or a slice of them, as a booster with the same base score and no best iteration."""
        model, width, part = self._model(), self._width, self.copy()
        picked = self._pick(rounds)
        spans = [(picked.start, picked.stop)] if picked.step == 1 else [(index, index + 1) for index in picked]
        trees = [model.forest.rounds(start * width, stop * width) for start, stop in spans]
        part._fitted = dataclasses.replace(model, forest=in_float32(join_forests(trees)))
        part.set_attr(best_iteration=None, best_score=None)
        return part

    def _pick(self, rounds: Any) -> range:
        if isinstance(rounds, tuple):
            raise ValueError("Only supports slicing through 1 dimension.")
        if isinstance(rounds, numbers.Integral):
            rounds = slice(int(rounds), int(rounds) + 1)
        if not isinstance(rounds := slice(None) if rounds is ... else rounds, slice):
            raise TypeError(f"Expecting an integer or a slice of rounds, got {type(rounds)}.")
        start, stop = (0 if bound in (None, ...) else bound for bound in (rounds.start, rounds.stop))
        step, n_rounds = 1 if rounds.step is None else rounds.step, self.num_boosted_rounds()
        if min(start, stop, step - 1) < 0 or (rounds.stop not in (None, ...) and stop < start):
            raise XGBoostError(f"Invalid slice {rounds}: its bounds must be >= 0 and ascend, and its step >= 1.")
        if stop > n_rounds or start > n_rounds:
            raise IndexError(f"Layer index out of range: the booster has {n_rounds} rounds.")
        if step > (stop or n_rounds) - start:
            raise XGBoostError(f"Empty slice, or a step longer than it: {rounds}.")
        return range(start, stop or n_rounds, step)

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(self.num_boosted_rounds()))


def _by_row(values: Any, n_rows: int) -> Array:
    """Older programs give the derivatives of several outputs as one flat array."""
    array = as_array(values)
    return array.reshape(n_rows, -1) if array.ndim and len(array) != n_rows and array.size % n_rows == 0 else array
