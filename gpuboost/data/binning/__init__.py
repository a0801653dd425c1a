"""Quantises a table: chooses each numeric feature's thresholds, and replaces each value with a one-byte bin.

Binning reads its rows from a `parts.Source`: one table, a user's `batches`, or a worker's `partitions`. `cuts.Cutter`
chooses the thresholds, and the writers in `bins` and `sparse_bins` apply them. `codes` joins the categories of several
parts. Start with `Dataset._bin`, which calls them in order.
"""
