"""Compress a model by distillation: a lasso on its own nodes fits its margins with a few rules.

Start at `compress`, which follows the lasso's regularisation path. `distillation` fits the rules at each alpha, and
`path` decides when to stop and which alpha to keep. `samples` holds the rows and scores them, and `refits`
cross-validates when there is no evaluation set.
"""
