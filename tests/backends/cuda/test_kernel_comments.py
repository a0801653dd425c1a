"""What the kernels' comments point to exists."""

import re
from pathlib import Path

import gpuboost
from gpuboost.backends.cuda.structs import KERNEL_FOLDER, KERNEL_SOURCE

PACKAGE = Path(gpuboost.__file__).parent


def test_every_cpu_twin_is_a_function_of_the_cpu_backend():
    defined = {"none"}
    for path in (PACKAGE / "backends" / "cpu").rglob("*.py"):
        for name in re.findall(r"^ *def (\w+)", path.read_text(), re.M):
            defined |= {name, f"{path.stem}.{name}"}

    lines = re.findall(r"^// CPU: +(.*)", KERNEL_SOURCE, re.M)
    named = {name for line in lines for name in re.split(", | and ", line)}

    assert len(lines) > 20
    assert named - defined == set()


def test_every_file_that_a_kernel_mentions_exists():
    folders = [PACKAGE.parent, KERNEL_FOLDER]
    mentions = [
        (path, name)
        for path in KERNEL_FOLDER.rglob("*.cu*")
        for name in re.findall(r"[\w/]+\.(?:py|cuh?)\b", path.read_text())
    ]

    missing = [name for path, name in mentions if not any((home / name).exists() for home in [path.parent, *folders])]

    assert mentions
    assert missing == []
