"""A stand-in for the part of cupyx that gpuboost uses."""

from tests.emulator.memory import empty_pinned

__all__ = ["empty_pinned"]
