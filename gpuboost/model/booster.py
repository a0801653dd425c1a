"""The fitted model."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuboost.arrays import Array, device_of, on_gpu, to_host
from gpuboost.backends import select_backend
from gpuboost.data.tables import read_table
from gpuboost.model.file import Model, read_model, write_model
from gpuboost.model.frames import trees_to_dataframe
from gpuboost.objectives import make_objective
from gpuboost.params import Params, check_params

GPU_WORTHY_WALKS = 1 << 20  # rows times trees; fewer are done on the CPU before they could reach a GPU


class Booster:
    """A model, from `train`, `Booster.load` or an estimator's `booster_`.

    Attributes
    ----------
    device, n_jobs
        Where `predict` works on host arrays, and with how many threads. You may change them. Every device gives the
        same predictions, so a model whose GPU is absent uses the CPU.
    """

    def __init__(self, model: Model, device: str = "auto", n_jobs: int = -1) -> None:
        self.model = model
        self.device = device
        self.n_jobs = n_jobs

    @property
    def params(self) -> dict[str, Any]:
        """Every parameter that shaped the model, whether set or chosen."""
        return dict(self.model.params)

    @property
    def feature_names(self) -> Sequence[str] | None:
        return self.model.feature_names

    @property
    def n_features(self) -> int:
        return self.model.n_features

    @property
    def n_trees(self) -> int:
        return self.model.forest.n_trees

    def predict(self, X: Any, output_margin: bool = False) -> Array:
        """Predict values or probabilities, or with `output_margin` the sums before the link.

        The result is float64, of shape (n_rows,), or (n_rows, n_classes) for softmax. It is a CuPy array if X is on
        a GPU, else a NumPy array. The objective multi:softmax gives class indices instead.
        """
        objective = make_objective(self.model.params)
        predictions = self.predict_outputs(X, output_margin)
        if objective.predicts_class and not output_margin:
            with device_of(predictions):
                return predictions.argmax(axis=1)
        return predictions if objective.is_softmax else predictions[:, 0]

    def predict_outputs(self, X: Any, output_margin: bool = False) -> Array:
        """Like `predict`, but always of shape (n_rows, n_outputs)."""
        forest = self.model.forest
        table = read_table(X, self.feature_names)
        table.check_width(self.n_features, "the model")
        n_rows = len(table.values)
        params = Params(**check_params({"device": self.device, "n_jobs": self.n_jobs}))
        if on_gpu(table.values):
            backend = select_backend("cuda", params.n_jobs, near=table.values)
        else:
            device = params.device if n_rows * forest.n_trees >= GPU_WORTHY_WALKS else "cpu"
            backend = select_backend(device, params.n_jobs, or_cpu=True)
        with backend.active():
            outputs = backend.xp.empty((n_rows, len(forest.intercept)), np.float64)
            for start, block in table.blocks(backend):
                backend.predict(block, forest, outputs[start : start + len(block)])
            if n_rows and not output_margin:
                make_objective(self.model.params).transform(outputs, backend)
            return outputs if on_gpu(table.values) else to_host(outputs)

    def trees_to_dataframe(self) -> Any:
        """One row for each node, as a pandas data frame with XGBoost's columns. A leaf's Gain is its value."""
        return trees_to_dataframe(self.model.forest, self.feature_names or [f"f{i}" for i in range(self.n_features)])

    def save_model(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON. A failed or interrupted save leaves an earlier file whole."""
        write_model(self.model, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Booster":
        """Read a file from `save_model`. A damaged, foreign or newer one raises `ValueError`."""
        return cls(read_model(path))

    def __repr__(self) -> str:
        return f"<Booster: {self.model.params['objective']}, {self.n_trees} trees, {self.n_features} features>"
