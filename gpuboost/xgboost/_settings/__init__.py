"""XGBoost's parameters, objectives and metrics in gpuboost's terms. Start at `parameters`."""
