"""Fit arrays that are already on the GPU, and compare the model with the CPU's. It needs CuPy and a GPU."""

import cupy
import numpy as np

from gpuboost import GPUBoostRegressor

X = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
y = 2 * X[:, 0] + X[:, 1]
X_gpu, y_gpu = cupy.asarray(X), cupy.asarray(y)  # PyTorch and JAX arrays on a GPU work too

params = {"n_estimators": 5, "max_depth": 3, "learning_rate": 0.5}
on_gpu = GPUBoostRegressor(**params).fit(X_gpu, y_gpu)
on_cpu = GPUBoostRegressor(**params, device="cpu").fit(X, y)

predictions = on_gpu.predict(X_gpu)  # a CuPy array, since X_gpu is one
assert np.array_equal(predictions.get(), on_cpu.predict(X))
print(f"The fit on {on_gpu.booster_.device} predicts the same bits as the one on the CPU.")
