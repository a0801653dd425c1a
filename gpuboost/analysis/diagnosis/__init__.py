"""Explain why a model's trees stopped growing, and whether it under-fits. Start at `diagnose`.

There are two halves:

- An exact replay of training. `replay` recomputes each round's gradients and groups the rows by leaf. `search` and
  `sparse_search` then run the histogram split search on every leaf, with and without each constraint, and `causes`
  blames the constraint that refused the best split.
- An ablation study on held-out rows. `trials` fits with one parameter loosened, `verdict` tests whether the loss fell
  by more than chance, and `examination` runs both for a model.

A *control* is a training parameter that limits growth, such as `gamma`. `result` holds the outcome and its wording.
"""
