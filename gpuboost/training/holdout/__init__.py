"""Chooses the rows to hold out, for early stopping, the search for defaults and cross-validation.

Start with `folds`. It divides `units`: groups, queries, or rows with their `copies`, which no hold-out may part.
"""
