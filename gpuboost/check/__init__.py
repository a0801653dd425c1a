"""`python -m gpuboost check`, which tests that a machine's GPU gives the same bits as its CPU.

Start with `command.py`. It takes each table of `cases.py` through `comparison.py`, which runs a `trial.py` on the CPU
and another on the GPU, in the child process of `worker.py`.
"""
