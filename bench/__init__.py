"""Benchmarks of gpuboost beside its peers. docs/benchmarks.md has their results.

`python -m bench` times training, with the parts in `training`. `features` and the modules beside it are commands of
their own, such as `python -m bench.shap`, and each takes `--help`. They share `clock`, `machine` and `tables`.
"""
