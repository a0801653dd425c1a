"""Derived features: columns that a model computes from the user's own, such as ratios and pairs of categories.

Start with `features`, which defines each kind. A `Schema` lists a model's derived features after its *inputs*, the
user's columns. `widening` appends them to a table of the inputs, and `datasets` to a `Dataset`, through `binning`.
`program` is prediction's quicker way to compute them.
"""
