"""What a `Booster` holds: its parameters, its model, its features and its attributes."""

import copy
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple, Self

from gpuboost.model.model import Model
from gpuboost.trees.forest import Forest
from gpuboost.xgboost._booster.updater import Session
from gpuboost.xgboost._data.features import CATEGORICAL, Categories, Labels
from gpuboost.xgboost._data.matrix import DMatrix
from gpuboost.xgboost._settings.parameters import Settings
from gpuboost.xgboost._settings.translation import blank_model, count_outputs, restate
from gpuboost.xgboost.config import XGBoostError, as_xgboost_error

Parameters = Mapping[str, Any] | Iterable[tuple[str, Any]]
# A round can use another of these with no new `Session`.
FREE_TO_CHANGE = {"learning_rate", "verbosity", "validate_parameters"}


class Part(NamedTuple):
    """Some rounds as a model of their own. It is kept, since laying trees out costs more than a few rows do."""

    source: tuple[Model, int, int]
    model: Model
    margins: MutableMapping[DMatrix, tuple[Any, Any]]  # of each living matrix that it predicted: its info, and those


class BoosterState:
    """The native model reads columns by position and categories by code; names and labels are kept here."""

    def __init__(self) -> None:
        self._settings, self._attributes = Settings(), dict[str, str]()
        self._names: list[str] | None = None
        self._types: list[str] | None = None
        self._labels: Labels = {}
        self._n_features = 0
        self._fitted: Model | None = None  # without the session's rounds; None while the base score is open
        self._session: Session | None = None
        self._earlier: Forest | None = None  # the trees that process_type=update goes through
        self._last_part: Part | None = None

    def _model(self, matrix: DMatrix | None = None) -> Model:
        """Before any round, `matrix` tells the number of targets."""
        if self._session is not None:
            return self._session.model()
        if self._fitted is not None:
            return self._fitted
        if not self._n_features:
            raise XGBoostError("0 feature is supplied: the booster has been neither trained nor loaded.")
        categorical = [feature for feature, kind in enumerate(self._types or ()) if kind == CATEGORICAL]
        with as_xgboost_error():
            return blank_model(self._settings, self._n_features, categorical, count_outputs(self._settings, matrix))

    @property
    def _width(self) -> int:
        """How many of the native model's rounds make one of XGBoost's."""
        return self._settings["num_parallel_tree"]

    def num_boosted_rounds(self) -> int:
        if self._session is not None:
            return self._session.n_rounds // self._width
        return 0 if self._fitted is None else self._fitted.forest.n_rounds // self._width

    def num_features(self) -> int:
        return self._n_features

    def reset(self) -> Self:
        """Release the memory that training holds. The model stays as it is."""
        self._last_part = None
        if self._session is not None:
            self._fitted, self._session = self._session.model(), None
        return self

    def set_param(self, params: Parameters | str, value: Any = None) -> None:
        """Takes a name and a value, a dict, or pairs."""
        settings = copy.copy(self._settings)
        changed = settings.update({params: value} if isinstance(params, str) else params)
        if settings["num_parallel_tree"] != self._width and self.num_boosted_rounds():
            raise XGBoostError(f"The booster has rounds with num_parallel_tree={self._width}, so that cannot change.")
        if self._session is not None and changed and (self._session.is_ahead or changed - FREE_TO_CHANGE):
            self.reset()
        if self._fitted is not None and self._session is None and changed - FREE_TO_CHANGE:
            self._fitted = _with_settings(self._fitted, settings, "base_score" in changed)
        self._settings.given = settings.given

    def attr(self, key: str) -> str | None:
        return self._attributes.get(key)

    def attributes(self) -> dict[str, str]:
        return dict(sorted(self._attributes.items()))

    def set_attr(self, **kwargs: Any) -> None:
        """Attributes are text, and are saved with the model. None deletes one."""
        merged = self._attributes | kwargs
        self._attributes = {key: str(value) for key, value in merged.items() if value is not None}

    def _early_stopping_attr(self, key: str) -> str:
        if (value := self.attr(key)) is None:
            raise AttributeError(f"`{key}` is only defined when early stopping is used.")
        return value

    @property
    def best_iteration(self) -> int:
        """`predict` still uses all rounds, unless it is given `iteration_range=(0, best_iteration + 1)`."""
        return int(self._early_stopping_attr("best_iteration"))

    @best_iteration.setter
    def best_iteration(self, iteration: int) -> None:
        self.set_attr(best_iteration=iteration)

    @property
    def best_score(self) -> float:
        return float(self._early_stopping_attr("best_score"))

    @best_score.setter
    def best_score(self, score: float) -> None:
        self.set_attr(best_score=score)

    @property
    def feature_names(self) -> list[str] | None:
        return copy.copy(self._names)

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self._names = None if names is None else list(names) or None

    @property
    def feature_types(self) -> list[str] | None:
        return copy.copy(self._types)

    @feature_types.setter
    def feature_types(self, types: Sequence[str] | None) -> None:
        self._types = None if types is None else list(types) or None

    def get_categories(self, export_to_arrow: bool = False) -> Categories:
        return Categories(self._labels, self._names or [str(feature) for feature in range(self._n_features)])

    def _meet(self, matrix: DMatrix) -> None:
        """Take from a matrix whatever is not known of the features yet, and check the rest."""
        if not isinstance(matrix, DMatrix):
            raise TypeError(f"Expecting a DMatrix, got {type(matrix).__name__}.")
        if not self.num_boosted_rounds():
            self._n_features, self._labels = max(self._n_features, matrix.num_col()), self._labels or matrix._labels
        if matrix.num_row():
            self._names, self._types = self._names or matrix._names, self._types or matrix._types
            self._check_names(matrix._names)
            self._check_types(matrix._types, matrix._labels)

    def _check_types(self, types: list[str] | None, labels: Labels) -> None:
        """Trees read a category's code, so numbers must not stand in for numeric labels, or those for numbers."""
        if not (types and self._types and (labels or self._labels)):
            return
        for feature, own in (labels | self._labels).items():
            kinds = [known[feature] == CATEGORICAL for known in (types, self._types) if feature < len(known)]
            if len(set(kinds)) > 1 and own and not isinstance(own[0], str) and own != list(range(len(own))):
                given, fitted = ("a category type" if is_category else "plain numbers" for is_category in kinds)
                raise XGBoostError(
                    f"The data type doesn't match: column {self._names[feature] if self._names else feature!r} has "
                    f"{given}, but the booster was fitted on {fitted} there. Convert it with astype."
                )

    def _check_names(self, names: list[str] | None) -> None:
        if self._names is None or names is self._names or names == self._names:
            return
        if names is None:
            raise ValueError(f"data did not contain feature names, but these are expected: {', '.join(self._names)}")
        absent, extra = (sorted(set(one) - set(other)) for one, other in [(self._names, names), (names, self._names)])
        raise ValueError(
            f"feature_names mismatch: {self._names} {names}"
            + f"\nexpected {', '.join(absent)} in input data" * bool(absent)
            + f"\ntraining data did not have the following fields: {', '.join(extra)}" * bool(extra)
        )

    def __getstate__(self) -> dict[str, Any]:
        fitted = self._fitted if self._session is None else self._session.model()
        own = {"_settings": self._settings.lasting(), "_fitted": fitted}
        return vars(self) | own | dict.fromkeys(["_session", "_earlier", "_last_part"])

    def copy(self) -> Self:
        return copy.copy(self)


def _with_settings(model: Model, settings: Settings, has_new_base_score: bool) -> Model:
    """A trained model follows a new objective or base score."""
    if not has_new_base_score and settings.objective_params().items() <= model.params.items():
        return model
    with as_xgboost_error():
        return restate(model, settings, settings["base_score"] if has_new_base_score else model.params["base_score"])
