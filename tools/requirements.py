"""Print what pyproject.toml requires for an extra (or for "build"), one requirement a line.

The Makefile installs these without the package itself, which it builds incrementally in place.
"""

import sys
import sysconfig
import tomllib
from collections.abc import Iterator
from pathlib import Path

CONFIG = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text("utf-8"))
FREE_THREADED = sysconfig.get_config_var("Py_GIL_DISABLED")
# Elsewhere its dependencies have no wheels, and no marker can name a free-threaded build.
WITH_TRITONCLIENT = sys.version_info < (3, 15) and not FREE_THREADED


def requirements(extra: str) -> Iterator[str]:
    project = CONFIG["project"]
    if extra == "build":
        yield from CONFIG["build-system"]["requires"]
        yield from project["dependencies"]
        yield from ("cmake>=3.26", "ninja")
        return
    for requirement in project["optional-dependencies"][extra]:
        name, _, extras = requirement.partition("[")
        if name == project["name"]:
            for included in extras.removesuffix("]").split(","):
                yield from requirements(included)
        elif name != "tritonclient" or WITH_TRITONCLIENT:
            yield requirement


if __name__ == "__main__":
    if FREE_THREADED:
        print("--only-binary safetensors,tokenizers")  # Their sources need a Rust compiler.
    print(*requirements(sys.argv[1]), sep="\n")
