"""Fit a table from files that are read one at a time, and then a sparse matrix."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.sparse

from gpuboost import Dataset, GPUBoostClassifier, train

rng = np.random.default_rng(0)
X = rng.normal(size=(10_000, 10))
y = X[:, 0] * X[:, 1] + X[:, 2]

with tempfile.TemporaryDirectory() as folder:
    for start in range(0, len(X), 2000):
        np.savez(Path(folder) / f"{start:05}.npz", X=X[start : start + 2000], y=y[start : start + 2000])

    def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the files in a fixed order, since they are read several times."""
        for path in sorted(Path(folder).glob("*.npz")):
            with np.load(path) as batch:
                yield batch["X"], batch["y"]

    from_files = train(Dataset.from_batches(batches), n_estimators=20)

from_memory = train(Dataset(X, y), n_estimators=20)
assert np.array_equal(from_files.predict(X), from_memory.predict(X))
print("Five files gave the same predictions as one array.")

words = scipy.sparse.random_array((5000, 1000), density=0.01, format="csr", rng=rng)
is_spam = words[:, :20].sum(axis=1) > 0
model = GPUBoostClassifier(n_estimators=30, learning_rate=0.3).fit(words[:4000], is_spam[:4000])
accuracy = model.score(words[4000:], is_spam[4000:])
print(f"Held-out accuracy on a sparse matrix: {accuracy:.3f}")
assert accuracy > 0.95
