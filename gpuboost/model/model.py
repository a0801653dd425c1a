"""A fitted model as plain data."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuboost.data.input.categories import Categories
from gpuboost.data.input.schema import Schema
from gpuboost.objectives import Objective, make_objective
from gpuboost.serving.row_predictor import RowPredictor
from gpuboost.serving.row_reader import RowReader
from gpuboost.serving.row_widener import RowWidener
from gpuboost.trees.forest import Forest


@dataclass(frozen=True, eq=False)
class Model:
    """Everything that a model file holds: the trees, and how to read a table and interpret the outputs."""

    forest: Forest
    params: dict[str, Any]  # those of the fit, but for the device and the threads
    unset: list[str]  # the parameters that gpuboost chose
    schema: Schema
    classes: np.ndarray | None = None  # a classifier's, sorted
    history: dict[str, Any] | None = None  # "evals", "best_iteration" and "best_score"
    is_checkpoint: bool = False  # its fit had not returned, even if no rounds were left
    search: dict[str, Any] | None = None  # what effort="high" tried and kept, as plain JSON data

    def __getstate__(self) -> dict[str, Any]:
        """Leave out cached properties, so that predicting changes no pickle."""
        state = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        if self.search is None:
            del state["search"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "schema" not in state:  # from version 0.1.0
            known = state["categories"] or [None] * state["n_features"]
            state = state | {"schema": Schema(state["feature_names"], known, None)}
        vars(self).update({field.name: state[field.name] for field in dataclasses.fields(self) if field.name in state})

    @property
    def n_features(self) -> int:
        """The number of features that the trees may read: the inputs, and those derived from them."""
        return len(self.schema.categories)

    @property
    def feature_names(self) -> list[str] | None:
        return self.schema.text_names

    @property
    def categories(self) -> Categories:
        return self.schema.categories

    def replace_schema(self, **changes: Any) -> "Model":
        """Return a copy with these fields of the schema changed."""
        return dataclasses.replace(self, schema=dataclasses.replace(self.schema, **changes))

    @property
    def training_params(self) -> dict[str, Any]:
        """The parameters for growing or replaying trees.

        They add to `params` the one softmax Hessian of version 0.1.0, which did not record it.
        """
        is_softmax = make_objective(self.params).is_softmax
        return {"softmax_hessian": "doubled" if is_softmax else None} | self.params

    @functools.cached_property
    def objective(self) -> Objective:
        return make_objective(self.training_params)

    @functools.cached_property
    def row_reader(self) -> RowReader:
        return RowReader(self.schema.inputs)

    @functools.cached_property
    def row_widener(self) -> RowWidener | None:
        return RowWidener(self.schema) if self.schema.derived else None

    @functools.cached_property
    def row_predictor(self) -> RowPredictor:
        return RowPredictor(self.forest, self.objective)

    @functools.cached_property
    def as_probabilities(self) -> "Model":
        """A classifier's trees with the link to probabilities, which a raw or custom objective does not have."""
        objective = "multi:softprob" if self.params["num_class"] else "binary:logistic"
        return dataclasses.replace(self, params=self.params | {"objective": objective})

    @property
    def is_one_versus_all(self) -> bool:
        """Whether each class has a binary output of its own, and the highest wins, as in LightGBM's multiclassova."""
        if self.classes is None or self.params["num_class"] is not None:
            return False
        # Older multi-label models list 0 and 1 as their classes.
        return len(self.classes) == self.forest.n_outputs > 1 and self.classes.tolist() != [0, 1]

    @property
    def is_multi_label(self) -> bool:
        """Whether a classifier with these trees predicts a 0 or 1 for each of several labels."""
        return self.forest.n_outputs > 1 and self.params["num_class"] is None and not self.is_one_versus_all

    @property
    def adds_intercept(self) -> bool:
        """Whether the intercept was fitted on top of base margins, and so adds to them. Otherwise they replace it."""
        return self.params["base_score"] is None

    @property
    def names(self) -> list[str]:
        """The features' names as text, or else f0, f1, ..."""
        return self.schema.shown_names
