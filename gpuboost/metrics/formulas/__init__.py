"""The metrics' formulas, compiled for both devices: `scores` has the loss of one row, and `curves` the areas."""
