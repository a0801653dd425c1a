"""A booster's trees as text, as a frame and as importances."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from gpuboost.xgboost._booster.dumps import FeatureMap, describe_features, dump_trees, round_nodes
from gpuboost.xgboost._booster.scores import score_features, tabulate_trees
from gpuboost.xgboost._booster.storage import Storing
from gpuboost.xgboost.config import as_xgboost_error

COLUMN_TYPES = {
    **dict.fromkeys(["Tree", "Target", "Node"], "Int64"),
    **dict.fromkeys(["ID", "Feature", "Yes", "No", "Missing"], "string"),
    **dict.fromkeys(["Split", "Gain", "Cover"], "Float64"),
}


class Inspecting(Storing):
    def get_dump(self, fmap: FeatureMap = "", with_stats: bool = False, dump_format: str = "text") -> list[str]:
        """Each tree as "text", "json" or "dot". `fmap` is a file with each feature's index, name and type."""
        with as_xgboost_error():
            trees = dump_trees(self._as_saved(), dump_format, with_stats, fmap, self._types)
        return self._in_xgboost_order(trees)

    def dump_model(self, fout: Any, fmap: FeatureMap = "", with_stats: bool = False, dump_format: str = "text") -> None:
        """Write `get_dump` to a path or an open file."""
        trees = self.get_dump(fmap, with_stats, dump_format)
        if dump_format == "json":
            text = "[\n" + ",\n".join(trees) + "\n]"
        else:
            text = "".join(f"booster[{index}]:\n{tree}" for index, tree in enumerate(trees))
        if isinstance(fout, str | os.PathLike):
            Path(fout).expanduser().write_text(text, "utf-8")
        else:
            fout.write(text)

    def get_score(self, fmap: FeatureMap = "", importance_type: str = "weight") -> dict[str, float]:
        """For each feature in use, its number of splits, or their mean or total gain or cover."""
        with as_xgboost_error():
            scores = score_features(self._named(self._model()), importance_type, fmap)
        return {name: float(np.float32(score)) for name, score in scores.items()}

    def get_fscore(self, fmap: FeatureMap = "") -> dict[str, float]:
        return self.get_score(fmap)

    def _describe(self, fmap: FeatureMap) -> tuple[list[str], list[str]]:
        with as_xgboost_error():
            return describe_features(self._named(self._model()), fmap, self._types)

    def trees_to_dataframe(self, fmap: FeatureMap = "") -> Any:
        """A row for each node. Yes is the child for `x < Split`, for the listed codes, or for a present indicator."""
        model, kinds = self._as_saved(), self._describe(fmap)[1]
        frame, nodes = tabulate_trees(model, fmap), model.forest.nodes
        kind = np.array([*kinds, ""])[nodes["feature"]]
        frame.loc[kind == "int", "Split"] = np.ceil(frame["Split"])
        frame.loc[kind == "i", "Split"] = np.nan
        is_turned = (kind == "i") & (nodes["default_left"] == 1)
        frame.loc[is_turned, ["Yes", "No"]] = frame.loc[is_turned, ["No", "Yes"]].to_numpy()
        if self._width > 1:
            frame["Tree"] = np.argsort(self._in_xgboost_order(list(range(model.forest.n_trees))))[frame["Tree"]]
            for column in ("ID", "Yes", "No", "Missing"):
                frame[column] = frame["Tree"].astype(str) + frame[column].astype("string").str.lstrip("0123456789")
        return frame.astype(COLUMN_TYPES).sort_values(["Tree", "Node"], ignore_index=True)

    def get_split_value_histogram(
        self, feature: str, fmap: FeatureMap = "", bins: int | None = None, as_pandas: bool = True
    ) -> Any:
        """The upper edge and the count of each bin of a feature's thresholds that is not empty."""
        model, names = self._model(), self._describe(fmap)[0]
        nodes, index = round_nodes(model.forest), names.index(feature) if feature in names else len(names)
        if index < len(names) and model.categories[index] is not None:
            raise ValueError(f"{feature} is categorical, so it doesn't have thresholds.")
        thresholds = nodes["threshold"][nodes["feature"] == index]
        n_values = len(np.unique(thresholds))
        counts, edges = np.histogram(thresholds, max(min(n_values, n_values if bins is None else bins), 1))
        table = np.column_stack([edges[1:], counts])[counts > 0]
        return as_frame({"SplitValue": table[:, 0], "Count": table[:, 1]}, table) if as_pandas else table


def as_frame(columns: dict[str, Any], without_pandas: Any) -> Any:
    try:
        import pandas as pd
    except ImportError:
        return without_pandas
    return pd.DataFrame(columns)
