"""A `Booster` at one moment, in the forms that its files, dumps and importances are made from."""

import dataclasses
from typing import Any

import numpy as np

from gpuboost.model.file import explaining_damage
from gpuboost.model.model import Model
from gpuboost.xgboost._booster.feature_info import FeatureInfo
from gpuboost.xgboost._settings.parameters import Settings
from gpuboost.xgboost.config import XGBoostError
from gpuboost.xgboost_format.codes import Listed, read_container
from gpuboost.xgboost_format.documents import Document
from gpuboost.xgboost_format.exporting import export_model
from gpuboost.xgboost_format.importing import import_model


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """A booster's native model, with the settings and the features that it goes with."""

    model: Model
    settings: Settings
    features: FeatureInfo

    def base_scores(self) -> np.ndarray:
        """Return the base score of each output, as float32."""
        return np.resize(np.array(self.model.params["base_score"], np.float32), self.model.forest.n_outputs)

    def named_model(self) -> Model:
        """Return the model with its feature names, and marked so that an export writes its codes as they are."""
        model = self.model
        names = self.features.names
        if names is not None and len(names) != model.n_features:
            raise XGBoostError(f"The booster has {model.n_features} features, but {len(names)} feature_names.")
        coded = [feature for feature, codes in enumerate(model.categories) if codes is not None]
        marked = dataclasses.replace(model, params=model.params | {"categorical_features": coded})
        return marked.replace_schema(names=names)

    def model_as_saved(self) -> Model:
        """Return the named model with its nodes numbered as after loading.

        The numbers can differ, since a file swaps the children of some categorical splits.
        """
        model = self.named_model()
        if not model.forest.sets:
            return model

        def reload() -> Model:
            document = export_model(without_intercept(model), allow_merging=True)
            pop_categories(document)
            return import_model(document).model

        saved = model.forest.derived("as saved", reload)
        return dataclasses.replace(model, forest=saved.forest).replace_schema(categories=saved.categories)

    def in_xgboost_order(self, trees: list[Any]) -> list[Any]:
        """Reorder a list with an item for each tree: within a round, XGBoost lists each output's trees together."""
        forest = self.model.forest
        n_parallel = self.settings.n_parallel
        shape = (forest.n_rounds // n_parallel, n_parallel, forest.trees_per_round)
        return [trees[index] for index in np.arange(len(trees)).reshape(shape).swapaxes(1, 2).ravel()]


def pop_categories(document: Document) -> Listed:
    """Remove the stored categories from a document and return them, so that its trees go on reading codes."""
    with explaining_damage("the XGBoost model"):
        learner = document["learner"]
        container = learner["gradient_booster"].get("model", {}).pop("cats", {})
        names = learner.get("feature_names") or [f"f{feature}" for feature in range(len(container.get("enc", [])))]
        return read_container(container, names, {}, document["version"])


def without_intercept(model: Model) -> Model:
    """Zero the intercept for an export. The base score is then written as it is, and not by way of the link."""
    return dataclasses.replace(model, forest=dataclasses.replace(model.forest, intercept=0 * model.forest.intercept))
