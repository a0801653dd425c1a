"""The `Booster`, and the functions and updaters that do its work. Start at `booster`."""
