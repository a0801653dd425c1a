"""Explain a model of scikit-learn's diabetes data, as a whole and for one patient, and write explaining.png."""

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

from gpuboost import GPUBoostRegressor, plot

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
model = GPUBoostRegressor(n_estimators=60, max_depth=2).fit(X_train, y_train)

print("Largest shares of the gain:")
for feature in np.argsort(-model.feature_importances_)[:3]:
    print(f"  {X.columns[feature]}: {model.feature_importances_[feature]:.0%}")

patient = X_test[:1]
values = model.shap_values(patient)[0]
effects, bias = values[:-1], values[-1]
assert np.isclose(bias + effects.sum(), model.predict(patient)[0])
print(f"One patient's prediction is {model.predict(patient)[0]:.0f}, and the average is {bias:.0f}. Largest causes:")
for feature in np.argsort(-abs(effects))[:3]:
    print(f"  {X.columns[feature]} = {patient.iloc[0, feature]:g}: {effects[feature]:+.0f}")

curve = model.partial_dependence(X_train, "bmi", grid=[20, 25, 30, 35])
print("Mean prediction at a BMI of 20, 25, 30 and 35:", curve.values.round())

figure = Figure(figsize=(11, 4), layout="constrained")
left, right = figure.subplots(1, 2)
plot.shap_summary(model, X_test, ax=left)
plot.partial_dependence(model, X_train, "bmi", ax=right)
figure.savefig("explaining.png")
