"""The command line: `python -m gpuboost COMMAND`."""

import argparse
import re
import sys
from collections.abc import Sequence

from gpuboost.check.command import check


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    parser = argparse.ArgumentParser(prog="python -m gpuboost", description="Gradient-boosted trees on the GPU.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    checking = commands.add_parser(
        "check",
        help="prove that this machine's GPU gives the CPU's results, and time both",
        description="Fit six kinds of model on the GPU and on the CPU, and compare the results bit for bit.",
        epilog="The exit status is 0 if all results agree, 1 if any differs or fails, and 3 if there is no usable GPU.",
    )
    checking.add_argument("--device", type=_gpu_name, default="cuda", help="the GPU to check: cuda or cuda:N")
    checking.set_defaults(run=lambda options: check(options.device))

    compiling = commands.add_parser(
        "compile",
        help="compile every kernel now, so that no later process has to",
        description="Fill the caches of compiled kernels, for machines with this one's processor and GPU.",
        epilog="The exit status is 0 on success, 1 if no cache can be written, and 3 if the GPU named is not usable.",
    )
    compiling.add_argument(
        "--device",
        type=lambda text: text if text in ("auto", "cpu") else _gpu_name(text),
        default="auto",
        help="a GPU to compile for too: cuda, cuda:N, or cpu for none; by default one that is present",
    )
    compiling.set_defaults(run=lambda options: _compile(options.device))

    options = parser.parse_args(arguments)
    return options.run(options)


def _compile(device: str) -> int:
    from gpuboost.precompile.command import compile_kernels  # it imports nearly all of the package

    return compile_kernels(device)


def _gpu_name(text: str) -> str:
    if not re.fullmatch(r"cuda(:[0-9]+)?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a GPU. Use cuda or cuda:N.")
    return text


if __name__ == "__main__":
    sys.exit(main())
