"""Small helpers that every other package may use. They know nothing about trees or training.

Start with `arrays`, which lets one piece of code serve NumPy and CuPy, and `jit`, which hands functions to Numba.
`errors` has the exceptions that users catch.
"""
