"""Reads arrays, data frames, records and sparse matrices of any library as a `Table` of numbers and category codes.

Start with `tables.read_table`. A `schema.Schema` records what the columns meant at the fit, so that later tables are
read the same way. `row_values` reads what comes beside X: y, weights, `qid` and `groups`.
"""
