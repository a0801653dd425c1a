"""The lasso over rules (indicators of boxes), solved by column generation, since there are too many to list.

Start at `solver`. It alternates two steps. *Pricing* finds the rules with the largest *correlation*: the sum of their
rows' weighted residuals, which exceeds alpha / 2 in size just where a rule would lower the objective. Then `active_set`
solves the lasso exactly on the rules found so far, with `cholesky`, and with a Gram matrix from `row_sets`.

`tree_lasso` prices all boxes on a grid, with `cells`, `stems` and `pricing`. Compression prices only a model's own
nodes, with `node_rows`.
"""
