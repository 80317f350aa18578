"""Print where C++ builds find pyinterp."""

import argparse
from pathlib import Path

from pyinterp import _C


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cmake-dir",
        action="store_true",
        required=True,
        help="the folder that holds the CMake config: pass it as -Dpyinterp_DIR",
    )


def main(args: argparse.Namespace) -> int:
    print(Path(_C.__file__).absolute().parent / "lib" / "cmake" / "pyinterp")
    return 0
