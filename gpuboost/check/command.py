"""Runs the whole check and prints its report."""

import sys

from gpuboost.backends import NoGpuError
from gpuboost.check.cases import CASES
from gpuboost.check.comparison import compare_devices
from gpuboost.check.report import format_comparisons, format_facts
from gpuboost.check.system import describe_gpu, describe_host, driver_version
from gpuboost.check.worker import Worker, WorkerError

PASSED, FAILED, NO_GPU = 0, 1, 3  # exit statuses; argparse uses 2


def check(device: str) -> int:
    """Compare a GPU with the CPU, and return the exit status. The report goes to stdout, and progress to stderr."""
    worker = Worker()
    try:
        return _check(device, worker)
    finally:
        worker.stop()


def _check(device: str, worker: Worker) -> int:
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
