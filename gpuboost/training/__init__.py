"""From a Dataset and parameters to a Booster."""
