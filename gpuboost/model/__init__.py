"""A fitted model as plain data, its file, and the loop that runs it over a table.

Start with `model.Model`. `file` saves and loads it, with the codecs of `fields`, `schema_fields` and
`derived_fields`, and with `json_numbers` and `json_arrays` for long lists. `prediction` works through a table in
blocks, `extension` joins a model with further trees, and `frames` lists the trees for pandas. The class that users
hold is `gpuboost.Booster`.
"""
