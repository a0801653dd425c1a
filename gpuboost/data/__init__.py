"""Turns a user's table into the bins and labels that training reads.

Start with `dataset`. It reads X with the `input` subpackage, bins it with `binning`, and keeps labels and weights in a
`targets.Targets`. `reductions`, `cluster_reductions` and `weighted_rows` add up values over the rows in a fixed order,
for objectives and metrics. `derived` has the features that a model computes from the user's columns.
"""
