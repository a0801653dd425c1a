"""Prepares the work of a backend's tree grower, and reads its trees back.

Start with `columns`, which turns features into the binned columns that a grower splits on, and then `jobs`, which
describes a fit and each batch of rounds to it.
"""
