"""The files that a DMatrix reads: LIBSVM and CSV text, and what `save_binary` writes."""

import io
import json
import os
import urllib.parse
import zipfile
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.datasets import load_svmlight_file

from gpuboost.arrays import to_host
from gpuboost.files import write_atomically
from gpuboost.xgboost.config import XGBoostError, unsupported
from gpuboost.xgboost.features import Features, read_features

SPARSE_PARTS = ("data", "indices", "indptr")
DENSE_FROM = 0.5

Info = dict[str, Any]  # arrays, by the names of `set_float_info`


def read_uri(uri: str | os.PathLike[str], missing: float | None) -> tuple[Features, Info]:
    path, _, query = os.fspath(uri).partition("?")
    path, options = os.path.expanduser(path), dict(urllib.parse.parse_qsl(query.partition("#")[0]))
    kind = options.pop("format", None)
    if kind is None:
        return _read_binary(path)
    if kind not in ("libsvm", "csv"):
        raise unsupported(f"format={kind}", "Use libsvm or csv.")
    X, info = (_read_libsvm if kind == "libsvm" else _read_csv)(path, options)
    if options:
        raise unsupported(f"In a URI, {min(options)}")
    return read_features(X, missing), info


def _read_libsvm(path: str, options: dict[str, str]) -> tuple[Any, Info]:
    zero_based = {"0": True, "1": False}.get(options.pop("indexing_mode", "0"), "auto")
    X, y, qid = load_svmlight_file(path, dtype=np.float32, zero_based=zero_based, query_id=True)
    return X, {"label": y, "qid": qid if len(qid) else None}


def _read_csv(path: str, options: dict[str, str]) -> tuple[Any, Info]:
    delimiter = options.pop("delimiter", ",")
    X = np.loadtxt(path, np.float32, delimiter=delimiter, converters=lambda text: float(text.strip() or "nan"), ndmin=2)
    places = {name: int(options.pop(f"{name}_column", -1)) for name in ("label", "weight")}
    info = {name: X[:, place] for name, place in places.items() if place >= 0}
    return np.delete(X, [places[name] for name in info], axis=1), info


def write_binary(path: str | os.PathLike[str], features: Features, info: Info) -> None:
    """A NumPy archive, which holds no code. The features' values are a CSR matrix of those that are present."""
    rows, buffer = features.values, io.BytesIO()
    heading = [rows.shape, features.names, features.types, list(features.labels.items()), list(info)]
    arrays = {name: getattr(rows, name) for name in SPARSE_PARTS} | {name: to_host(own) for name, own in info.items()}
    np.savez(buffer, heading=json.dumps(heading), **arrays)  # type: ignore[arg-type]
    write_atomically(os.path.expanduser(path), buffer.getvalue())


def _read_binary(path: str) -> tuple[Features, Info]:
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as archive:
                arrays = dict(archive)
            shape, names, types, labels, fields = json.loads(str(arrays["heading"]))
        except (zipfile.BadZipFile, KeyError) as error:
            raise XGBoostError(
                f"{path} is not from gpuboost's `save_binary`, and XGBoost's own binary files are not supported. "
                "For text, the URI parameter `format` is required: add ?format=libsvm or ?format=csv."
            ) from error
    X = scipy.sparse.csr_array(tuple(arrays[name] for name in SPARSE_PARTS), shape=tuple(shape))
    values = read_features(X, None).values
    if X.nnz > DENSE_FROM * X.shape[0] * X.shape[1]:
        rows, values = values, np.full(X.shape, np.nan, np.float32)
        values[rows.owners(), rows.indices] = rows.values
    return Features(values, names, types, dict(labels)), {name: arrays[name] for name in fields}
