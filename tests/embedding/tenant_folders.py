"""Writes the models that deploy/tests/tenants.cpp loads into the folder that is its argument."""

import sys
from pathlib import Path

from compatibility.format_1 import unpack
from text.folders import embedding_folder


def write(folder):
    embedding_folder(unpack(folder) / "embedding")
    return folder


if __name__ == "__main__":
    write(Path(sys.argv[1]))
