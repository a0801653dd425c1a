"""Times features through each interface. `fits` and `uses` list the cases, and `cases` has what they share."""
