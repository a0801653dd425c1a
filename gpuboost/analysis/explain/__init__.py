"""Attribute a model's predictions to its features.

`shap` runs path-dependent TreeSHAP, with interaction values. `dependence` computes partial dependence, and `importance`
adds up the gain, cover and count of each feature's splits. The three are independent. `explanation` hands SHAP values
to the package shap.
"""
