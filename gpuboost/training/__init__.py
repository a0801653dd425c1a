"""Training: from a `Dataset` and parameters to a `Model`.

Start with `fitting.fit`. It completes the parameters (`plan`, `defaults`, `search`), sets up a `run.BoostingRun`, and
grows it in batches of rounds (`loop`), while `evaluation` and `history` keep the scores. The subpackages prepare the
work of a backend's tree grower (`growing`), order categories (`categorical`), and choose rows to hold out (`holdout`).
"""
