"""The synthetic tables that the check fits, one of each kind, and their parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

SPARSE_COLUMNS, SPARSE_ROW_ENTRIES = 1000, 10
QUERY_ROWS = 20


class Rows(NamedTuple):
    """A generated table with its labels."""

    X: Any  # a float32 array or CSR matrix of shape (n_rows, n_features)
    y: np.ndarray
    qid: np.ndarray | None = None
    categorical_features: list[int] | None = None


@dataclass(frozen=True)
class Case:
    """A table to generate and the parameters to fit it with. The seed is fixed, so each process makes its own copy."""

    name: str
    generate: Callable[[np.random.Generator, int], Rows]
    n_rows: int
    n_rounds: int
    params: dict[str, Any]  # with an `eval_metric`, the fit also scores an evaluation set
    n_explained: int = 20_000  # the first rows get SHAP values, and serve as the evaluation set

    def make_rows(self) -> Rows:
        return self.generate(np.random.default_rng(0), self.n_rows)


def _numbers(rng: np.random.Generator, n_rows: int, n_features: int) -> tuple[np.ndarray, np.ndarray]:
    """Return normally distributed features, and a noisy signal in which they interact."""
    X = rng.standard_normal((n_rows, n_features), np.float32)
    return X, X[:, 0] + X[:, 1] * X[:, 2] + np.abs(X[:, -1]) - 1 + rng.standard_normal(n_rows) / 2


def _dense(rng: np.random.Generator, n_rows: int) -> Rows:
    X, signal = _numbers(rng, n_rows, 28)
    X[rng.random(n_rows) < 0.1, ::2] = np.nan
    return Rows(X, signal > 0)


def _categorical(rng: np.random.Generator, n_rows: int) -> Rows:
    X, signal = _numbers(rng, n_rows, 12)
    levels = {3: 4, 4: 30, 5: 1000}  # by feature; more than 32 categories are encoded in another way
    for feature, n_levels in levels.items():
        X[:, feature] = codes = rng.integers(n_levels, size=n_rows)
        signal += rng.standard_normal(n_levels)[codes]
    return Rows(X, signal > 0, categorical_features=list(levels))


def _sparse(rng: np.random.Generator, n_rows: int) -> Rows:
    rows = np.repeat(np.arange(n_rows, dtype=np.int32), SPARSE_ROW_ENTRIES)
    columns = (SPARSE_COLUMNS * rng.random(len(rows)) ** 2).astype(np.int32)  # from long columns to short ones
    values = rng.standard_normal(len(rows), np.float32)
    X = scipy.sparse.csr_matrix((values, (rows, columns)), shape=(n_rows, SPARSE_COLUMNS))
    return Rows(X, X @ rng.standard_normal(SPARSE_COLUMNS) + rng.standard_normal(n_rows) > 0)


def _multiclass(rng: np.random.Generator, n_rows: int) -> Rows:
    X, signal = _numbers(rng, n_rows, 20)
    return Rows(X, np.digitize(signal, [-1.5, -0.5, 0.5, 1.5]))


def _ranking(rng: np.random.Generator, n_rows: int) -> Rows:
    X, signal = _numbers(rng, n_rows, 20)
    return Rows(X, np.digitize(signal, [0, 1, 2]), qid=np.arange(n_rows) // QUERY_ROWS)


CASES = (
    Case("dense", _dense, 1_000_000, 50, {"objective": "binary:logistic"}),
    Case("categorical", _categorical, 500_000, 50, {"objective": "binary:logistic", "eval_metric": "auc"}),
    Case("sparse", _sparse, 200_000, 20, {"objective": "binary:logistic"}, n_explained=2000),
    Case("multiclass", _multiclass, 300_000, 20, {"objective": "multi:softprob"}),
    Case("vectors", _multiclass, 300_000, 20, {"objective": "multi:softprob", "multi_strategy": "multi_output_tree"}),
    Case("ranking", _ranking, 300_000, 20, {"objective": "rank:ndcg", "eval_metric": "ndcg"}),
)
