"""`python -m gpuboost compile`, which fills the caches of kernels ahead of time, as when an image is built.

Which kernels a feature needs, and for which types, is known only to the code that calls them. So `workloads` uses every
feature on a tiny table, and `command` runs those on each device.
"""
