"""Print what pyproject.toml requires for an extra (or for "build"), one requirement a line.

The Makefile installs these without the package itself, which it builds incrementally in place.
"""

import sys
import sysconfig
import tomllib
from collections.abc import Iterator
from pathlib import Path

CONFIG = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text("utf-8"))
# tritonclient's dependencies have no wheels for this build, and no marker can say so.
FREE_THREADED = sysconfig.get_config_var("Py_GIL_DISABLED")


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
        elif not (FREE_THREADED and name == "tritonclient"):
            yield requirement


if __name__ == "__main__":
    if FREE_THREADED:
        print("--only-binary safetensors,tokenizers")  # Their sources need a Rust compiler.
    print(*requirements(sys.argv[1]), sep="\n")
