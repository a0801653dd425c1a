"""A stand-in for the part of cupyx that gpuboost uses."""
