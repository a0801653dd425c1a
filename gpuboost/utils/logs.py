"""The package's logger."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import logging


def get_logger() -> "logging.Logger":
    """Return the logger "gpuboost". Most processes log nothing, and start sooner without importing `logging`."""
    import logging

    return logging.getLogger("gpuboost")
