"""Support for a user's own loss.

Start with `custom.Custom`, which calls a function of arrays every round. A function marked with `scalars.scalar` is
compiled instead: `rewrite` translates its source into a formula, which calls `math_library`.
"""
