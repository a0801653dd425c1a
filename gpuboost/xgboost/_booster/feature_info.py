"""What a `Booster` knows of its features, and the checks of new data against that."""

import dataclasses
from typing import Self

from gpuboost.xgboost._data.features import CATEGORICAL, CategoryLists
from gpuboost.xgboost._data.matrix import DMatrix
from gpuboost.xgboost.config import XGBoostError


@dataclasses.dataclass(frozen=True)
class FeatureInfo:
    """The features' names, types and categories. The native model reads columns by position and categories by code."""

    n_features: int = 0
    names: list[str] | None = None
    types: list[str] | None = None
    categories: CategoryLists = dataclasses.field(default_factory=dict)

    @property
    def categorical(self) -> list[int]:
        return [feature for feature, kind in enumerate(self.types or ()) if kind == CATEGORICAL]

    def completed_by(self, matrix: DMatrix, has_trees: bool) -> Self:
        """Take from a matrix whatever is not known yet, and check the rest. Trees fix the width and the categories."""
        if not isinstance(matrix, DMatrix):
            raise TypeError(f"Expecting a DMatrix, got {type(matrix).__name__}.")
        info = self
        if not has_trees:
            n_features = max(info.n_features, matrix.num_col())
            info = dataclasses.replace(info, n_features=n_features, categories=info.categories or matrix._categories)
        if matrix.num_row():
            info = dataclasses.replace(info, names=info.names or matrix._names, types=info.types or matrix._types)
            info.check_names(matrix._names)
            info.check_types(matrix._types, matrix._categories)
        return info

    def check_names(self, names: list[str] | None) -> None:
        """Refuse data whose feature names differ from the known ones."""
        if self.names is None or names is self.names or names == self.names:
            return
        if names is None:
            raise ValueError(f"data did not contain feature names, but these are expected: {', '.join(self.names)}")
        message = f"feature_names mismatch: {self.names} {names}"
        if absent := sorted(set(self.names) - set(names)):
            message += f"\nexpected {', '.join(absent)} in input data"
        if extra := sorted(set(names) - set(self.names)):
            message += f"\ntraining data did not have the following fields: {', '.join(extra)}"
        raise ValueError(message)

    def check_types(self, types: list[str] | None, categories: CategoryLists) -> None:
        """Refuse plain numbers in place of numeric categories, and the reverse, since trees read a category's code."""
        if not (types and self.types):
            return
        for feature, listed in (categories | self.categories).items():
            kinds = [known[feature] == CATEGORICAL for known in (types, self.types) if feature < len(known)]
            if len(set(kinds)) < 2 or not listed or isinstance(listed[0], str) or listed == list(range(len(listed))):
                continue
            given, fitted = ("a category type" if is_category else "plain numbers" for is_category in kinds)
            raise XGBoostError(
                f"The data type doesn't match: column {self.names[feature] if self.names else feature!r} has "
                f"{given}, but the booster was fitted on {fitted} there. Convert it with astype."
            )
