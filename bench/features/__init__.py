"""`python -m bench.features`: `cases` lists what is timed, `tables` makes its data, and `fits` calls each library."""
