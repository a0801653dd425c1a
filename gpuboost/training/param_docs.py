"""Writes the parameter table, and what an untuned fit does, into the docstrings of `train`, `cv` and the estimators."""

import inspect
import textwrap
from collections.abc import Callable

from gpuboost.objectives import OBJECTIVES, Objective
from gpuboost.params import FIELDS, Params
from gpuboost.training.holdout.repeated_folds import MIN_DISTINCT_ROWS

WIDTH = 110
UNTUNED = (
    "A parameter that is None or left out is unset. If `n_estimators` is unset, the fit is *untuned*: gpuboost chooses "
    "the number of rounds, the learning rate, the size of the trees and the sampling, but never changes what you set. "
    "It holds some rows out, searches among quick trial fits, and then fits all rows. With `early_stopping_rounds` "
    f"there is no search, and a table of under {MIN_DISTINCT_ROWS} distinct rows gets fixed values. If you set "
    "`n_estimators`, nothing is searched, and nothing is sampled or held out unless you ask for it. A fit that "
    "continues a model chooses only its length. "
    "`Booster.params` records every choice."
)


def document_params[Documented](
    default_objective: str = f"{Params.objective}.", accepts: Callable[[Objective], bool] = lambda _: True
) -> Callable[[Documented], Documented]:
    """Make a decorator that fills in `{untuned}` and `{parameters}` in a docstring.

    Parameters
    ----------
    default_objective : str
        The end of a sentence that says what an unset objective is.
    accepts : function
        Whether the documented class or function takes an objective. Only those are listed.
    """
    names = [name for name, objective in OBJECTIVES.items() if accepts(objective)]
    entries = "\n".join(_describe(name, names, default_objective) for name in FIELDS)

    def decorate(documented: Documented) -> Documented:
        text = inspect.cleandoc(documented.__doc__ or "")
        documented.__doc__ = text.replace("{untuned}", textwrap.fill(UNTUNED, WIDTH)).replace("{parameters}", entries)
        return documented

    return decorate


def _describe(name: str, objectives: list[str], default_objective: str) -> str:
    """Return one parameter's numpydoc entry. It states a default only if every kind of fit uses that value."""
    field = FIELDS[name]
    text = field.metadata["help"]
    unset = field.metadata["unset"]
    if name == "objective":
        text += f" The names are {', '.join(objectives)}."
        unset = default_objective
    default = "optional" if unset or field.default is None else f"default {field.default!r}"
    paragraphs = [text, f"Unset: {unset}"] if unset else [text]
    body = "\n".join(textwrap.fill(paragraph, WIDTH, break_on_hyphens=False) for paragraph in paragraphs)
    return f"{name} : {field.metadata['domain'].text}, {default}\n{textwrap.indent(body, '    ')}"
