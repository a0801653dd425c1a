"""Runs every workload on the CPU, and on a GPU where there is one, and says where the kernels are."""

import sys
import warnings

from gpuboost.backends import NoGpuError, select_backend
from gpuboost.precompile.workloads import WORKLOADS
from gpuboost.utils.kernel_files import CPU_KERNELS, CUDA_KERNELS, is_writable

DONE, NO_CACHE, NO_GPU = 0, 1, 3  # exit statuses; argparse uses 2


def compile_kernels(device: str) -> int:
    """Fill the caches and return the exit status. `device` is as in a fit; the CPU's kernels are always compiled."""
    try:
        chosen = select_backend(device, 1).name
    except NoGpuError as error:
        print(f"There is no usable GPU: {error}", file=sys.stderr)
        return NO_GPU
    caches = {"cpu": CPU_KERNELS} | ({} if chosen == "cpu" else {chosen: CUDA_KERNELS})
    for cache in caches.values():
        if not is_writable(folder := cache.folders()[-1]):
            print(f"Cannot write to {folder}. Set {cache.variable} to a folder for the kernels.", file=sys.stderr)
            return NO_CACHE

    for name, cache in caches.items():
        for subject, workload in WORKLOADS.items():
            print(f"Compiling for {name}: {subject}", file=sys.stderr, flush=True)
            with warnings.catch_warnings(action="ignore"):  # they would be about the tiny tables
                workload(name)
        print(f"The kernels for {name} are in {cache.folders()[-1]}")
    return DONE
