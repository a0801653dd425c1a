"""The histograms of dense columns on the CPU.

`build` has the grower's steps. It takes rows from `gather`, and adds them up with `narrow`, which draws the layouts.
`joined` and `joined_layout` are a shortcut for features of more than 256 bins.
"""
