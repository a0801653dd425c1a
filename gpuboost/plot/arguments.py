"""Check and read the arguments that several pictures take."""

from typing import Any

from gpuboost.booster import Booster
from gpuboost.estimators.fitted import FittedModelMixin
from gpuboost.model.model import Model
from gpuboost.params import LARGEST
from gpuboost.utils import param_domains as domains


def read_booster(model: Any) -> Booster:
    """Return the Booster of a fitted estimator, or a Booster itself."""
    if isinstance(model, FittedModelMixin):
        return model._fitted_booster()
    if not isinstance(model, Booster):
        raise TypeError(f"model must be a gpuboost Booster or fitted estimator, not {type(model).__name__}.")
    return model


def read_integer(value: Any, name: str, low: int = 1, high: int = LARGEST) -> int:
    domain = domains.integers(low, high)
    if not domain.holds(value):
        raise ValueError(f"{name} must be {domain.text}, not {value!r}.")
    return int(value)


def _classes(model: Model) -> list[Any]:
    """Return the class of each output, if they have any. A binary classifier's one output is for its second class."""
    n_outputs = model.forest.n_outputs
    if model.classes is None or model.is_multi_label:
        return list(range(model.params["num_class"] or 0))
    return model.classes[-n_outputs:].tolist()


def output_names(model: Model) -> list[str]:
    """Return a title for each output. It is empty for a single output that is not for a class."""
    n_outputs = model.forest.n_outputs
    if classes := _classes(model):
        return [f"class {label}" for label in classes]
    if n_outputs > 1 and "quantile_alpha" in model.objective.param_names:
        return [f"quantile {alpha:g}" for alpha in model.params["quantile_alpha"]]
    return [f"output {index}" for index in range(n_outputs)] if n_outputs > 1 else [""]


def read_output(model: Model, output: Any) -> int | None:
    """Return the index of an output, given as a class or, without classes, as an index. None is all of several."""
    keys = _classes(model) or list(range(model.forest.n_outputs))
    if output is None:
        return 0 if len(keys) == 1 else None
    if output not in keys:
        raise ValueError(f"output must be one of {keys}, not {output!r}.")
    return keys.index(output)
