"""The search of an untuned fit, in which quick trial fits on held-out rows choose what the user has left unset.

Start with `normal_effort`, which chooses one of the `recipes` and its length. `splits` divides the rows, and `trials`
fits and scores a plan on them. `high_effort` goes further: it proposes derived features (`candidates`, `projections`),
keeps those that held-out rows support (`selection`), and averages several recipes (`averaging`).
"""
