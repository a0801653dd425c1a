"""Make prediction intervals that cover what they claim, and calibrate a classifier. The data is simulated."""

import math

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import log_loss

from gpuboost import GPUBoostClassifier, GPUBoostRegressor

COVERAGE = 0.9
TRAIN, CALIBRATION, TEST = slice(0, 3000), slice(3000, 5000), slice(5000, None)

rng = np.random.default_rng(0)
X = rng.uniform(-1, 1, (15_000, 4))
y = 3 * X[:, 0] + np.exp(X[:, 1]) * rng.normal(size=len(X))  # the noise grows with the second feature

model = GPUBoostRegressor(objective="reg:quantileerror", quantile_alpha=[0.05, 0.95], n_estimators=150)
model.fit(X[TRAIN], y[TRAIN])

# Conformalized quantile regression: widen both ends by as much as 90% of the calibration rows need.
low, high = model.predict(X[CALIBRATION]).T
misses = np.sort(np.maximum(low - y[CALIBRATION], y[CALIBRATION] - high))
widening = misses[math.ceil(COVERAGE * (len(misses) + 1)) - 1]

low, high = model.predict(X[TEST]).T
raw_coverage = np.mean((low <= y[TEST]) & (y[TEST] <= high))
coverage = np.mean((low - widening <= y[TEST]) & (y[TEST] <= high + widening))
print(f"The quantiles cover {raw_coverage:.1%} of new rows, and {coverage:.1%} when widened by {widening:.2f}.")
assert abs(coverage - COVERAGE) < 0.02 < abs(raw_coverage - COVERAGE)

is_noisy = X[TEST, 1] > 0
assert (high - low)[is_noisy].mean() > 1.5 * (high - low)[~is_noisy].mean()

# Class weights inflate the probability of a rare class. Calibration on held-out rows undoes that.
is_extreme = y > 3
classifier = GPUBoostClassifier(n_estimators=50, max_depth=3, class_weight="balanced").fit(X[TRAIN], is_extreme[TRAIN])
calibrated = CalibratedClassifierCV(FrozenEstimator(classifier)).fit(X[CALIBRATION], is_extreme[CALIBRATION])

before, after = (one.predict_proba(X[TEST])[:, 1] for one in (classifier, calibrated))
share = is_extreme[TEST].mean()
print(f"{share:.1%} of new rows are extreme. Predicted: {before.mean():.1%}, and {after.mean():.1%} once calibrated.")
assert abs(after.mean() - share) < 0.02
assert log_loss(is_extreme[TEST], after) < log_loss(is_extreme[TEST], before)
