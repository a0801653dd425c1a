"""The formulas, compiled for both devices, of the objectives that need more than one label and one margin.

Each file serves the objective of its name, and begins with the layout of its arrays. `ordering` and `relevance` serve
ranking, and `links` turns margins into predictions. Formulas index every array as a flat one.
"""
