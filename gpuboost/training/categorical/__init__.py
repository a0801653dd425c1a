"""Orders the categories of a feature, mostly by target encoding, so that a split on bins stands for a set of them.

Start with `encoder`, which decides how each feature is encoded. `target_encoding` has the statistics, which it computes
from the exact sums of `category_sums`.
"""
