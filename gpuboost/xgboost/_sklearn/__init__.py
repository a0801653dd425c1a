"""What the scikit-learn estimators share. Start at `base`."""
