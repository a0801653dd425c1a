"""The data of the benchmarks: `synthetic` tables to measure speed, and `real` ones to measure accuracy."""
