"""Import of LightGBM's models. Start reading at `importing.from_lightgbm`.

`text` parses LightGBM's text format. `parameters` reads the objective and the settings from it, `columns` the names and
categories, and `trees` the trees. None of them imports lightgbm.
"""
