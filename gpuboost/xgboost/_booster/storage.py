"""A booster's files, bytes and configuration."""

import dataclasses
import json
import os
from typing import Any

import numpy as np

from gpuboost.data.input.schema import Schema
from gpuboost.model.file import explaining_damage
from gpuboost.model.model import Model
from gpuboost.objectives import OBJECTIVE_PARAMS
from gpuboost.xgboost._booster.state import BoosterState
from gpuboost.xgboost._settings.metrics import metric_names
from gpuboost.xgboost._settings.parameters import ALIASES, KNOWN, METHODS, Settings
from gpuboost.xgboost._settings.translation import in_float32
from gpuboost.xgboost.config import XGBoostError, as_xgboost_error
from gpuboost.xgboost_format.codes import Listed, read_container, write_container
from gpuboost.xgboost_format.conventions import TREE_DEFAULTS, VERSION
from gpuboost.xgboost_format.documents import Document, encode_document, read_document, write_document
from gpuboost.xgboost_format.exporting import export_model
from gpuboost.xgboost_format.importing import import_model
from gpuboost.xgboost_format.links import write_objective

SPELLINGS = {name: alias for alias, name in ALIASES.items()}
RANKING = ("ndcg_exp_gain", *sorted(name for name in KNOWN if name.startswith("lambdarank")))
TREE = (*TREE_DEFAULTS, "learning_rate", "max_bin", "max_cat_to_onehot", "max_cat_threshold", "refresh_leaf")


class Storing(BoosterState):
    def save_model(self, fname: str | os.PathLike[str]) -> None:
        """XGBoost's own format: JSON if the name ends in .json, else UBJSON. Training parameters are not saved."""
        path = os.path.expanduser(fname)
        with as_xgboost_error():
            write_document(self._document(), path)

    def save_raw(self, raw_format: str = "ubj") -> bytearray:
        """The content of such a file, in "ubj" or "json"."""
        with as_xgboost_error():
            return bytearray(encode_document(self._document(), raw_format))

    def load_model(self, fname: str | os.PathLike[str] | bytes | bytearray) -> None:
        """A model from XGBoost 1.7 to 3.x, or from this class."""
        source = fname if isinstance(fname, bytes | bytearray) else os.path.expanduser(fname)
        with as_xgboost_error():
            document = read_document(source)
            listed = _take_labels(document)
            imported = import_model(document, categories={at: np.arange(len(own)) for at, own in listed.items()})
        model = imported.model
        own = OBJECTIVE_PARAMS.keys() - {"softmax_hessian"}  # no file states that one
        stated = {name: model.params[name] for name in own} | {"objective": imported.objective}
        stated |= {"num_class": model.params["num_class"] or 0, "num_parallel_tree": imported.num_parallel_tree}
        in_file = _flatten(document["learner"]["objective"])
        stated |= {name: in_file[name] for name in (*RANKING, "expectile_alpha", "scale_pos_weight") if name in in_file}
        self._settings.update(stated)
        self._settings.given.pop("base_score", None)
        is_open = (
            not model.forest.n_trees and document["learner"]["learner_model_param"].get("boost_from_average") == "1"
        )
        plain = dataclasses.replace(model, forest=in_float32(model.forest), schema=Schema(None, model.categories))
        self._fitted, self._session, self._earlier = None if is_open else plain, None, None
        self._n_features, self._names, self._types = model.n_features, model.feature_names, imported.feature_types
        self._labels = {feature: labels.tolist() for feature, labels in listed.items()}
        self._attributes = imported.attributes

    def _named(self, model: Model) -> Model:
        """With its names, and marked so that its codes are written as they are."""
        if self._names is not None and len(self._names) != model.n_features:
            raise XGBoostError(f"The booster has {model.n_features} features, but {len(self._names)} feature_names.")
        coded = [feature for feature, codes in enumerate(model.categories) if codes is not None]
        marked = dataclasses.replace(model, params=model.params | {"categorical_features": coded})
        return marked.replace_schema(names=self._names)

    def _as_saved(self) -> Model:
        """With the nodes numbered as after loading. A file swaps the children of some categorical splits."""
        model = self._named(self._model())
        if not model.forest.sets:
            return model

        def reload() -> Model:
            document = export_model(_from_zero(model), allow_merging=True)
            _take_labels(document)
            return import_model(document).model

        saved = model.forest.derived("as saved", reload)
        return dataclasses.replace(model, forest=saved.forest).replace_schema(categories=saved.categories)

    def _in_xgboost_order(self, trees: list[Any]) -> list[Any]:
        """Within a round XGBoost lists each output's parallel trees together."""
        shape = self.num_boosted_rounds(), self._width, len(self._model().forest.intercept)
        return [trees[index] for index in np.arange(len(trees)).reshape(shape).swapaxes(1, 2).ravel()]

    def _document(self) -> Document:
        model = self._as_saved()
        document = export_model(_from_zero(model), self._attributes, self._types or [], allow_merging=True)
        learner, scores = document["learner"], self._base_scores()
        learner["learner_model_param"]["base_score"] = _text(scores[0] if len(set(scores)) == 1 else scores)
        learner["learner_model_param"]["boost_from_average"] = _text(self._estimates_base_score)
        learner["objective"], ensemble = self._objective_section(), learner["gradient_booster"]["model"]
        labels = {
            feature: np.array(own, object if isinstance(own[0], str) else int)
            for feature, own in self._labels.items()
            if own
        }
        ensemble["cats"] = write_container(labels, model.n_features)
        ensemble["gbtree_model_param"]["num_parallel_tree"] = str(self._width)
        ensemble["iteration_indptr"] = ensemble["iteration_indptr"][:: self._width]
        ensemble["tree_info"] = self._in_xgboost_order(ensemble["tree_info"])
        ensemble["trees"] = [tree | {"id": at} for at, tree in enumerate(self._in_xgboost_order(ensemble["trees"]))]
        return document

    @property
    def _estimates_base_score(self) -> bool:
        is_fixed = self._fitted is not None and not self.num_boosted_rounds()
        return bool(self._settings["boost_from_average"]) and self._settings["base_score"] is None and not is_fixed

    def _base_scores(self) -> np.ndarray:
        model = self._model()
        return np.resize(np.array(model.params["base_score"], np.float32), model.forest.n_outputs)

    def _objective_section(self) -> Document:
        settings = self._settings
        own = {"max_delta_step": settings.max_delta_step, "num_class": settings["num_class"]}
        own |= {name: settings[name] for name in ("expectile_alpha", "scale_pos_weight")}
        section = write_objective(settings.objective_params() | own | {"objective": settings.objective})
        if "lambdarank_param" in section:
            section["lambdarank_param"] = _texts(settings, RANKING) | {"lambdarank_unbiased": "0"}  # no biases are kept
        return section

    def save_config(self) -> str:
        """The parameters as JSON, laid out as XGBoost does. `load_config` reads them back."""
        settings, scores = self._settings.lasting(), self._base_scores()
        constraints = settings.tree_params(self._names, self._n_features)
        directions = constraints["monotone_constraints"] or {}
        directions = [directions.get(feature, 0) for feature in range(self._n_features * bool(directions))]
        n_trees = self.num_boosted_rounds() * self._width * len(scores)
        updater = next(
            (name for name, method in METHODS.items() if method == settings.tree_method), settings["updater"]
        )
        booster = {
            "name": "gbtree",
            "gbtree_model_param": {"num_parallel_tree": str(self._width), "num_trees": str(n_trees)},
            "gbtree_train_param": _texts(settings, ("process_type", "tree_method")) | {"updater": updater},
            "specified_updater": "updater" in settings.given,
            "updater": [{"name": name} for name in updater.split(",")],
            "tree_train_param": _texts(settings, TREE)
            | {"max_delta_step": _text(settings.max_delta_step)}
            | {"monotone_constraints": f"({','.join(map(str, directions))})"}
            | {"interaction_constraints": str(constraints["interaction_constraints"] or "")},
        }
        shape = {"base_score": _text(scores), "num_feature": str(self._n_features)}
        shape |= {"num_target": str(1 if settings["num_class"] > 1 else len(scores))}
        aft = self._objective_section()
        learner = {
            "generic_param": _texts(settings, ("n_jobs", "random_state", "validate_parameters"))
            | {"device": settings.backend().name if settings["device"] == "auto" else settings["device"]},
            "gradient_booster": booster,
            "learner_model_param": _texts(settings, ("boost_from_average", "num_class")) | shape,
            "learner_train_param": _texts(settings, ("booster", "disable_default_eval_metric", "multi_strategy"))
            | {"objective": settings.objective},
            "metrics": [(aft if name == "aft-nloglik" else {}) | {"name": name} for name in metric_names(settings)],
            "objective": self._objective_section(),
        }
        return json.dumps({"learner": learner, "version": VERSION})

    def load_config(self, config: str) -> None:
        """Take the parameters of `save_config`, also XGBoost's. Those that describe the model itself stay."""
        with as_xgboost_error(), explaining_damage("the configuration"):
            learner = json.loads(config)["learner"]
            metrics = [metric["name"] for metric in learner.pop("metrics")]
            booster = learner["gradient_booster"]
            updater = booster["gbtree_train_param"]["updater"] if booster.get("specified_updater") else None
            params = _flatten({name: part for name, part in learner.items() if name != "learner_model_param"})
        self.reset()._settings.given.pop("eval_metric", None)
        known = {name: value for name, value in params.items() if name in KNOWN} | {"updater": updater}
        self.set_param(known | {"eval_metric": metrics})


def _take_labels(document: Document) -> Listed:
    """Remove the categories' labels, so that the trees go on reading codes."""
    with explaining_damage("the XGBoost model"):
        learner = document["learner"]
        container = learner["gradient_booster"].get("model", {}).pop("cats", {})
        names = learner.get("feature_names") or [f"f{feature}" for feature in range(len(container.get("enc", [])))]
        return read_container(container, names, {}, document["version"])


def _from_zero(model: Model) -> Model:
    """For export. The base score is written as it is, and not by way of the intercept."""
    return dataclasses.replace(model, forest=dataclasses.replace(model.forest, intercept=0 * model.forest.intercept))


def _flatten(section: Document) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in section.items():
        flat |= _flatten(value) if isinstance(value, dict) else {name: value}
    if flat.get("lambdarank_num_pair_per_sample") == str(2**32 - 1):  # XGBoost's mark for unset
        del flat["lambdarank_num_pair_per_sample"]
    return flat


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"[{','.join(map(_text, value))}]"
    if isinstance(value, np.floating):
        return np.format_float_scientific(value, trim="-", exp_digits=1).replace("e+", "e").upper()
    return str(int(value) if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()) else value)


def _texts(settings: Settings, names: tuple[str, ...]) -> dict[str, str]:
    """Under both spellings."""
    return {key: _text(settings[name]) for name in names for key in (name, SPELLINGS.get(name, name))}
