"""Describes the machine, its GPU and its libraries, and says what to install for its driver."""

import importlib
import importlib.metadata
import os
import platform
import re
import subprocess
from typing import NamedTuple

import joblib

import gpuboost
from gpuboost.backends import NoGpuError, select_backend
from gpuboost.check.redaction import redact
from gpuboost.utils.arrays import INSTALL_CUDA, import_cupy

LIBRARIES = re.compile(r"numpy|scipy|numba|llvmlite|scikit-learn|cupy.*|cuda-bindings|nvidia-cuda-nvrtc.*", re.I)
SMI_SECONDS = 20


class Extra(NamedTuple):
    """An optional set of gpuboost's requirements for one major version of CUDA."""

    name: str
    oldest_driver: int
    requirements: tuple[str, ...]  # as in pyproject.toml


EXTRAS = (
    Extra("cuda13", 580, ("cupy-cuda13x[ctk]>=14", "cuda-bindings>=13,<14")),
    Extra("cuda12", 525, ("cupy-cuda12x[ctk]>=14", "cuda-bindings>=12.9,<13")),
)


def describe_host(driver: str | None) -> dict[str, str]:
    """Return the facts about the machine that can be had without opening the GPU."""
    installed = {(found.name, found.version) for found in importlib.metadata.distributions()}
    libraries = sorted(f"{name} {version}" for name, version in installed if LIBRARIES.fullmatch(name or ""))
    facts = {
        "gpuboost": gpuboost.__version__,
        "Python": f"{platform.python_version()} on {platform.platform()}",
        "Libraries": ", ".join(libraries),
        "CPU": f"{platform.machine()}, {joblib.cpu_count()} threads",
        "Driver": driver or "nvidia-smi finds none",
    }
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        facts["Visible GPUs"] = f"CUDA_VISIBLE_DEVICES={visible!r}"
    return facts


def describe_gpu(device: str, driver: str | None) -> dict[str, str] | NoGpuError:
    """Open the GPU and name it, or return why it cannot be used and what to install."""
    try:
        number = int(select_backend(device, 1).name.removeprefix("cuda:"))
    except NoGpuError as error:
        reason, needs_install, _ = str(error).partition(INSTALL_CUDA)
        cause = f"\n{error.__cause__}" if isinstance(error.__cause__, ImportError) else ""
        advice = f"\n\n{_installation_advice(driver)}" if needs_install else ""
        return NoGpuError(redact(reason.strip() + cause) + advice)
    cupy = import_cupy()
    runtime, gpu = cupy.cuda.runtime, cupy.cuda.Device(number)
    name = runtime.getDeviceProperties(number)["name"].decode()
    free, total = (n_bytes / 2**30 for n_bytes in gpu.mem_info)
    _, major, minor = importlib.import_module("cuda.bindings.nvrtc").nvrtcVersion()
    driver_cuda, runtime_cuda = map(_cuda_version, (runtime.driverGetVersion(), runtime.runtimeGetVersion()))
    return {
        "GPU": f"cuda:{number}, {name}, sm_{gpu.compute_capability}, {free:.1f} of {total:.1f} GiB free",
        "CUDA": f"driver {driver_cuda}, runtime {runtime_cuda}, NVRTC {major}.{minor}",
    }


def driver_version() -> str | None:
    """Return the NVIDIA driver's version, such as "580.65.06", or None. It asks nvidia-smi, which needs no CuPy."""
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        output = subprocess.run(command, capture_output=True, text=True, timeout=SMI_SECONDS, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    found = re.search(r"^\d+(\.\d+)+", output, re.MULTILINE)
    return found[0] if found else None


def _installation_advice(driver: str | None) -> str:
    """Return the text that tells which packages, and perhaps which driver, to install."""
    release = int(driver.partition(".")[0]) if driver else 0
    suitable = [extra for extra in EXTRAS if release >= extra.oldest_driver]
    extra = (suitable or EXTRAS)[0]
    if suitable:
        lead = f"Driver {driver} takes"
    else:
        lead = f"Driver {driver} is too old." if driver else "No NVIDIA driver answers. A container needs `--gpus all`."
        lead += f"\nInstall driver {extra.oldest_driver} or newer, and then"
    return (
        f"{lead} the packages of gpuboost-trees[{extra.name}], in place of any other CuPy:\n\n"
        "    pip install " + " ".join(f'"{requirement}"' for requirement in extra.requirements)
    )


def _cuda_version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"
