"""Rule extraction: write a forest as a sum of weighted boxes, each the conjunction of the conditions on a node's path.

Start at `boxes`, the array form that complexity, compression and the lasso share. `paths` finds each node's box,
`conditions` turns a box into text, and `table` holds the public `Rules`.
"""
