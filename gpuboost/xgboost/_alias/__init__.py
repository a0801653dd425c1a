"""Lets the emulation answer to the name `xgboost`. Start reading at `installation`."""
