"""Runs the whole check, and prints its report as plain text that can be pasted into a bug tracker."""

import sys
import textwrap
from collections.abc import Sequence

from tabulate import tabulate

from gpuboost.backends import NoGpuError
from gpuboost.check.cases import CASES
from gpuboost.check.comparison import Comparison, compare_devices
from gpuboost.check.system import describe_gpu, describe_host, driver_version
from gpuboost.check.trial import MAX_DEPTH, STEPS
from gpuboost.check.worker import Worker, WorkerError

PASSED, FAILED, NO_GPU = 0, 1, 3  # exit statuses; argparse uses 2
HEADERS = "Table", "Rows", "Rounds", "Step", "CPU ms", "GPU ms", "Speed-up", "Results"
METHOD = (
    f"Trees have depth {MAX_DEPTH}. A fit starts from a host table and includes binning. Predictions and SHAP values\n"
    "start from rows that are already on the device. Each time is one run, after compiling."
)


def check(device: str) -> int:
    """Compare a GPU with the CPU, and return the exit status. The report goes to stdout, and progress to stderr."""
    worker = Worker()
    try:
        return _check(device, worker)
    finally:
        worker.stop()


def _check(device: str, worker: Worker) -> int:
    """Describe the machine, compare the devices on every case, and return the exit status."""
    driver = driver_version()
    worker.submit(describe_gpu, device, driver)
    host = describe_host(driver)
    try:
        gpu = worker.result()
    except WorkerError as error:
        gpu = NoGpuError(str(error))
    if isinstance(gpu, NoGpuError):
        print(format_facts(host), f"NO USABLE GPU: {gpu}", sep="\n\n")
        return NO_GPU

    print(format_facts(host | gpu), end="\n\n", flush=True)
    comparisons = []
    for number, case in enumerate(CASES, start=1):
        print(f"Checking table {number} of {len(CASES)}: {case.name}", file=sys.stderr, flush=True)
        comparisons.append(compare_devices(case, device, worker))
    print(format_comparisons(comparisons))
    return FAILED if any(comparison.has_failed for comparison in comparisons) else PASSED


def format_facts(facts: dict[str, str]) -> str:
    return tabulate(facts.items(), tablefmt="plain", disable_numparse=True)


def format_comparisons(comparisons: Sequence[Comparison]) -> str:
    """Return the table of speeds, then every difference, error and warning, and then the verdict."""
    rows = [row for comparison in comparisons for row in _rows(comparison)]
    alignment = "left", "right", "right", "left", "right", "right", "right", "left"
    table = tabulate(rows, HEADERS, disable_numparse=True, colalign=alignment)
    findings = [finding for comparison in comparisons for finding in _findings(comparison)]
    return "\n\n".join([table, METHOD, *findings, _verdict(comparisons)])


def _rows(comparison: Comparison) -> list[list[str]]:
    """Return one case's rows of the table of speeds."""
    case = comparison.case
    rows = []
    if comparison.errors:
        return [[case.name, f"{case.n_rows:,}", str(case.n_rounds), "", "", "", "", "ERROR"]]
    for step in STEPS:
        cpu, gpu = comparison.seconds[step]
        n_rows = min(case.n_explained, case.n_rows) if step == "SHAP" else case.n_rows
        speeds = f"{cpu * 1000:,.1f}", f"{gpu * 1000:,.1f}", f"{cpu / gpu:.1f}x"
        outcome = "DIFFERENT" if step in comparison.differences else "identical"
        rows.append([case.name, f"{n_rows:,}", str(case.n_rounds), step, *speeds, outcome])
    return rows


def _findings(comparison: Comparison) -> list[str]:
    """Return a paragraph for each of a case's differences, errors and warnings."""
    name, differences = comparison.case.name, comparison.differences
    findings = [
        *((f"Difference in {name}, {step}", differences[step]) for step in STEPS if step in differences),
        *((f"Error in {name}, on the {side}", error) for side, error in comparison.errors.items()),
        *((f"Warning in {name}", warning) for warning in comparison.warnings),
    ]
    return [f"{title}:\n{textwrap.indent(text, '    ')}" for title, text in findings]


def _verdict(comparisons: Sequence[Comparison]) -> str:
    if failed := [comparison.case.name for comparison in comparisons if comparison.has_failed]:
        return f"FAILED: {', '.join(failed)}. Please report this as a bug, with all of the text above."
    caveat = ", with warnings" if any(comparison.warnings for comparison in comparisons) else ""
    return f"PASSED{caveat}: the GPU's models, predictions and SHAP values equal the CPU's, bit for bit."
