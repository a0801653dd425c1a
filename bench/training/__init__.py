"""The parts of `python -m bench`: `measure` times one of the `libraries`, and `report` compares the results."""
