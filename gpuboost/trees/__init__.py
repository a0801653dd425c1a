"""Trees as flat arrays, with no knowledge of tables, objectives or devices.

Start with `forest`, whose `Forest` is what every model holds. `shap_program` turns a forest into the steps that the
SHAP kernels run.
"""
