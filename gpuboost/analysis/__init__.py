"""Tools that explain, diagnose and simplify a fitted model. `Booster` calls them, and `gpuboost.plot` draws them.

- `explain`: TreeSHAP, partial dependence and feature importances.
- `diagnosis`: why the trees stopped growing, and whether the model under-fits.
- `rules`: a model as a sum of weighted boxes, which the next three build on.
- `complexity`: the least total weight of such a sum, and the Hardy-Krause variation.
- `lasso`: the lasso over boxes, by column generation.
- `compression`: distillation of a model into a few rules.

`rebuild` recovers a fit's data and parameters from its model, and `display` prints results.
"""
