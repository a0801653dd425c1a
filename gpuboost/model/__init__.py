"""The fitted model: its trees, its file and the Booster."""
