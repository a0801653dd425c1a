"""Lets a *team* of GPU threads share the long loops of one index of `Backend.each`. See `Grid.team_steps`.

Every thread of the team runs the whole formula, but takes only its part of each `team_range`. On the CPU the team is
one thread, so these are the plain operations. Different indices must still write to different places, or else run only
on a GPU. cuda_kernels/common.cuh has the GPU's versions.
"""

from typing import Any

from gpuboost.utils.jit import inlined

ONE_BLOCK_STEPS = 1024  # the most `team_steps` for which a team is one block, as `team_barrier` needs

# With the same start, a value falls to the same thread in every loop.
team_range = range


@inlined
def team_lane() -> int:
    """Return this thread's number in its team. It takes the values of a `team_range` from this one on."""
    return 0


@inlined
def team_barrier() -> None:
    """Wait for the whole team, and see what it has written."""


@inlined
def add_to(array: Any, index: int, value: int) -> int:
    """Add to an int64, atomically on a GPU, and return what it was. Integer sums are the same in any order."""
    before = array[index]
    array[index] = before + value
    return before


@inlined
def add_pair_to(array: Any, index: int, first: int, second: int) -> None:
    """Do `add_to` for two neighbours. Both are read before either is written, so that the CPU adds them as a vector."""
    new_first = array[index] + first
    new_second = array[index + 1] + second
    array[index] = new_first
    array[index + 1] = new_second


@inlined
def raise_to(array: Any, index: int, value: float) -> None:
    """Make a float64 at least `value`, atomically on a GPU."""
    array[index] = max(array[index], value)
