"""Model the claims of simulated car insurance policies, with exposure and with constraints."""

import numpy as np
from sklearn.metrics import mean_poisson_deviance

from gpuboost import GPUBoostRegressor

AGE, POWER, DENSITY = range(3)
rng = np.random.default_rng(0)


def simulate_policies(n_rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The features, the years that each policy ran, and its number of claims."""
    X = rng.uniform([18, 40, 0], [80, 200, 1], (n_rows, 3))
    years = rng.uniform(0.05, 2, n_rows)
    rate = 0.1 * np.exp(X[:, POWER] / 200 * (1 + (X[:, AGE] < 28)) + 0.6 * X[:, DENSITY])
    return X, years, rng.poisson(rate * years)


X, years, claims = simulate_policies(10_000)
X_test, years_test, claims_test = simulate_policies(10_000)

settings = {"objective": "count:poisson", "n_estimators": 200, "max_depth": 4}
plain = GPUBoostRegressor(**settings).fit(X, claims)
with_exposure = GPUBoostRegressor(**settings).fit(X, claims, base_margin=np.log(years))
constrained = GPUBoostRegressor(
    **settings, monotone_constraints={AGE: -1, POWER: 1, DENSITY: 1}, interaction_constraints=[[AGE, POWER]]
).fit(X, claims, base_margin=np.log(years))

expected_claims = {
    "no exposure": plain.predict(X_test),
    "exposure": with_exposure.predict(X_test, base_margin=np.log(years_test)),
    "exposure and constraints": constrained.predict(X_test, base_margin=np.log(years_test)),
}
deviances = [mean_poisson_deviance(claims_test, expected) for expected in expected_claims.values()]
for (name, expected), deviance in zip(expected_claims.items(), deviances, strict=True):
    print(f"{name}: deviance {deviance:.4f}, {expected.sum():.0f} claims expected, {claims_test.sum()} made")
assert deviances[0] > deviances[1] > deviances[2]

# Without base_margin, a prediction is the rate for one year.
rate = constrained.predict(X_test)
np.testing.assert_allclose(rate * years_test, expected_claims["exposure and constraints"])

# More power never lowers a rate.
assert (constrained.predict(X_test + np.array([0, 10, 0])) >= rate).all()

# Density interacts with nothing, so it multiplies every policy's rate by the same factor.
rural, urban = X_test.copy(), X_test.copy()
rural[:, DENSITY], urban[:, DENSITY] = 0.1, 0.9
factors = constrained.predict(urban) / constrained.predict(rural)
print(f"An urban policy has {factors[0]:.2f} times the claims of a rural one; the truth is {np.exp(0.6 * 0.8):.2f}.")
np.testing.assert_allclose(factors, factors[0])
