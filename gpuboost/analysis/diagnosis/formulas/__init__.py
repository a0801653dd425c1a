"""The kernels of the diagnosis, written once for both backends.

`leaf_rows` groups rows by leaf, `leaf_histograms` builds their histograms, and `leaf_search` scans those for the best
split. `leaf_entries` does the last two for sparse columns.
"""
