"""Training data, binned once."""

from typing import Any

from gpuboost.arrays import on_gpu
from gpuboost.backends import select_backend
from gpuboost.data.binning import bin_table
from gpuboost.data.tables import Table, read_table
from gpuboost.data.targets import read_targets
from gpuboost.params import Params, check_params


class Dataset:
    """A table reduced to bins, with its labels and weights. It keeps no reference to them and serves many fits.

    Parameters
    ----------
    X : array or data frame of shape (n_rows, n_features)
        Numbers, with NaN for missing. A CuPy, PyTorch or JAX array on a GPU is read in place.
    y : array of shape (n_rows,)
    weight : array of shape (n_rows,), optional
        A row of weight 0 is as if absent; one of weight 3 is as if it stood three times.
    max_bin : int, default 256
    device : str, optional
        Where to bin and keep the bins. By default, where X lives.
    n_jobs : int, default -1
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        weight: Any = None,
        *,
        qid: Any = None,
        base_margin: Any = None,
        max_bin: int | None = 256,
        device: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        table = read_table(X)
        if device is None:
            device = "cuda" if on_gpu(table.values) else "cpu"
        params = Params(**check_params({"max_bin": max_bin, "device": device, "n_jobs": n_jobs}))
        n_rows, self.n_features = table.values.shape
        table.check_trainable()

        self.feature_names = table.names
        self.max_bin = params.max_bin
        self.params = check_params({"max_bin": max_bin})  # those that count as set in every fit
        backend = select_backend(params.device, params.n_jobs, near=table.values)
        with backend.active():
            self.targets = read_targets(n_rows, backend, y, weight, qid, base_margin)
            table = Table(backend.put_if_room(table.values), table.names)  # binning reads it twice
            self.bins = bin_table(table, self.targets, self.max_bin, backend)

    @property
    def n_rows(self) -> int:
        """The number of rows with a weight above 0."""
        return len(self.targets)

    def __repr__(self) -> str:
        return f"<Dataset of {self.n_rows} rows by {self.n_features} features>"
