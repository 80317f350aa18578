"""Three tiny models with random weights, as `pyinterp export` of commit 7d27172 wrote them.

Their context is 384 tokens, and each token below 256 is a byte. tokens.json has what that commit
generated greedily after each of PROMPTS.
"""

import tarfile
from pathlib import Path

NAMES = ["llama", "gpt2", "gemma2"]
PROMPTS = [[7 * index % 256 for index in range(length)] for length in (1, 45, 300)]


def unpack(folder):
    with tarfile.open(Path(__file__).with_name("format-1") / "folders.tar.xz") as archive:
        archive.extractall(folder)
    return Path(folder)
