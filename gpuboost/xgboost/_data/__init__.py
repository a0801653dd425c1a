"""`DMatrix` and its relatives, and the reading of a user's arrays, frames and files. Start at `matrix`."""
