"""Lists by row (CSR) the entries of the sparse columns that get histograms, so that a node reads only its own rows."""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.cpu.runtime.memory import aligned, pointer, pointer_as
from gpuboost.backends.cpu.runtime.threads import run_spans
from gpuboost.backends.cpu.sparse.histogram_layout import CellPlan
from gpuboost.backends.job import Job
from gpuboost.formulas.records import record
from gpuboost.formulas.sparse import find_entry
from gpuboost.utils.jit import entry

BLOCK_ROWS = 1 << 13  # their lists stay in the cache while every column adds to them
PIECES_PER_THREAD = 2
OVERRUN = 3  # entries past a row's end that are read, and cells past a histogram's end that take their sums

# A node whose histogram is built from rows, and its sibling if that comes by subtraction. Each piece after the first
# has a spare slot.
SPARSE_TASK = record("built derived pieces first_item first_spare")


class RowLists(NamedTuple):
    """Each row's entries, as places in a sparse histogram, and the memory for those histograms."""

    order: np.ndarray  # these four are a `CellPlan`
    first_cells: np.ndarray
    n_channels: int
    n_slots: int
    starts: np.ndarray  # int64 (n_rows + 1,)
    cells: np.ndarray  # uint16: where in a histogram each entry adds; read as uint32 unless `has_short_cells`
    has_short_cells: bool
    slots: np.ndarray  # float64: histograms, and then the spare ones
    is_taken: np.ndarray  # bool (n_slots,)
    slot_of: np.ndarray  # by `node & ring_mask`, or -1
    tasks: np.ndarray


def list_by_row(job: Job, plan: CellPlan, ring: int, n_threads: int) -> RowLists:
    """Transpose the plan's chosen columns into lists by row, and allocate their histograms."""
    n_slots = plan.n_slots
    n_rows = job.n_rows if n_slots else 0
    starts, cells = np.zeros(n_rows + 2, np.int64), np.empty(0, np.uint16)
    is_short = plan.size <= 1 << 16  # 16 bits halve the lists, and reading those is most of a histogram's time

    def place(first: int, stop: int) -> None:
        cursors = np.empty(plan.n_chosen, np.int64)
        place_entries(job.sparse, plan, first, stop, cursors, starts[1 if len(cells) else 2 :], cells, is_short)

    if job.n_sparse and not n_slots:
        place(0, 0)  # compiles it, so that a larger table does not
    elif n_slots:  # the first pass counts each row's entries, and the second writes them
        run_spans(place, n_rows, 1 + len(job.sparse.rows) // n_rows, n_threads)
        n_entries = np.cumsum(starts, out=starts)[-1]
        cells = np.empty(n_entries + OVERRUN, np.uint16 if is_short else np.uint32).view(np.uint16)
        run_spans(place, n_rows, 1 + len(job.sparse.rows) // n_rows, n_threads)
    return RowLists(
        *plan,
        starts[:-1],
        cells,
        is_short,
        aligned((n_slots + PIECES_PER_THREAD * (n_threads - 1), plan.size + 2 * OVERRUN), np.float64),
        np.empty(n_slots, bool),
        np.empty(ring if n_slots else 0, np.int64),
        np.empty(n_slots, SPARSE_TASK),
    )


@entry
def place_entries(
    sparse: Any,
    plan: Any,
    first: int,
    stop: int,
    cursors: np.ndarray,
    ends: np.ndarray,
    cells: np.ndarray,
    is_short: bool,
) -> None:
    """Count or write the entries of rows `first` to `stop`.

    Each entry moves its row's element of `ends` on by one. Unless `cells` is empty, it is first written there.
    """
    rows, bins, row_ends = pointer(sparse.rows), pointer(sparse.bins), pointer(ends)
    for chosen in range(len(cursors)):
        cursors[chosen] = find_entry(sparse, plan.order[chosen], first)
    for block in range(first, stop, BLOCK_ROWS):
        for chosen in range(len(cursors)):
            index, position, first_cell = plan.order[chosen], cursors[chosen], plan.first_cells[chosen]
            last, common = sparse.starts[index + 1], sparse.common_bins[index]
            block_stop = min(block + BLOCK_ROWS, stop)
            while position < last and rows[position] < block_stop:
                cell = first_cell + (bins[position] - (bins[position] > common)) * plan.n_channels
                if len(cells) and is_short:
                    pointer(cells)[row_ends[rows[position]]] = cell
                elif len(cells):
                    pointer_as(pointer(cells), np.uint32)[row_ends[rows[position]]] = cell
                row_ends[rows[position]] += 1
                position += 1
            cursors[chosen] = position
