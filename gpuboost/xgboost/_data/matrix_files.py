"""The files that a DMatrix reads: LIBSVM and CSV text, and what `save_binary` writes."""

import io
import json
import os
import urllib.parse
import zipfile
from typing import Any

import numpy as np
import scipy.sparse

from gpuboost.utils.arrays import to_host
from gpuboost.utils.files import write_atomically
from gpuboost.xgboost._data.features import Features, read_features
from gpuboost.xgboost._data.text_files import read_csv, read_libsvm
from gpuboost.xgboost.config import XGBoostError, unsupported

SPARSE_PARTS = ("data", "indices", "indptr")
DENSE_FROM = 0.5

Info = dict[str, Any]  # arrays, by the names of `set_float_info`


def read_uri(uri: str | os.PathLike[str], missing: float | None) -> tuple[Features, Info]:
    """Read the features and fields of a file, whose path may end in options such as `?format=csv&label_column=0`."""
    path, _, query = os.fspath(uri).partition("?")
    path = os.path.expanduser(path)
    options = dict(urllib.parse.parse_qsl(query.partition("#")[0]))
    kind = options.pop("format", None)
    if kind is None:
        return _read_binary(path)
    if kind not in ("libsvm", "csv"):
        raise unsupported(f"format={kind}", "Use libsvm or csv.")
    X, info = (read_libsvm if kind == "libsvm" else read_csv)(path, options)
    if options:
        raise unsupported(f"In a URI, {min(options)}")
    return read_features(X, missing), info


def write_binary(path: str | os.PathLike[str], features: Features, info: Info) -> None:
    """Write a NumPy archive, which holds no code. The features' values are a CSR matrix of those that are present."""
    rows = features.values
    buffer = io.BytesIO()
    heading = [rows.shape, features.names, features.types, list(features.categories.items()), list(info)]
    arrays = {name: getattr(rows, name) for name in SPARSE_PARTS} | {
        name: to_host(array) for name, array in info.items()
    }
    np.savez(buffer, heading=json.dumps(heading), **arrays)  # type: ignore[arg-type]
    write_atomically(os.path.expanduser(path), buffer.getvalue())


def _read_binary(path: str) -> tuple[Features, Info]:
    """Read a file of `write_binary`. The values become dense if most are present."""
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as archive:
                arrays = dict(archive)
            shape, names, types, categories, fields = json.loads(str(arrays["heading"]))
        except (zipfile.BadZipFile, KeyError) as error:
            raise XGBoostError(
                f"{path} is not from gpuboost's `save_binary`, and XGBoost's own binary files are not supported. "
                "For text, the URI parameter `format` is required: add ?format=libsvm or ?format=csv."
            ) from error
    X = scipy.sparse.csr_array(tuple(arrays[name] for name in SPARSE_PARTS), shape=tuple(shape))
    values = read_features(X, None).values
    if X.nnz > DENSE_FROM * X.shape[0] * X.shape[1]:
        rows = values
        values = np.full(X.shape, np.nan, np.float32)
        values[rows.owners(), rows.indices] = rows.values
    return Features(values, names, types, dict(categories)), {name: arrays[name] for name in fields}
