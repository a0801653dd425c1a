"""Measure a model's function, whatever trees it was written with: its minimum L1 norm and its Hardy-Krause variation.

The complexity is the least total |weight| of boxes of bounded depth that add up to the function. `result` is the entry
point, and `measure` picks the method for one output: `corners` expands the function in a basis of step functions,
`linear_programs` solves small cases exactly, and `bounds` and `probing` bound the others.
docs/dev/analysis-methods.md has the definitions.
"""
