"""Models from Hugging Face, by name or as a downloaded folder: each is exported on its first use.

    CACHE/hub/ORGANISATION/NAME/    what `pyinterp export` wrote for a name
    CACHE/local/NAME-HASH/          the same for a downloaded folder

Beside each is a record of its files, without which it does not count, and a lock for its maker.
"""

import fcntl
import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import IO, Any

from pyinterp._errors import UsageError
from pyinterp._program.folder import MANIFEST, PROGRAM, read_json

VARIABLE = "PYINTERP_MODELS_DIR"
NAME = re.compile(r"(\w[\w.-]{0,95})/\w[\w.-]{0,95}(?<!\.py)(?<!\.pt2)", re.ASCII | re.IGNORECASE)
ERROR_PREFIX = "pyinterp export: error: "


def model_path(given: str, directory: Path = Path()) -> Path:
    """The path that a user's text means. For a name it is in the cache, and may not exist yet.

    Where the text's first folder exists, it is a path, so a typing error stays on this machine.
    """
    name = NAME.fullmatch(given)
    if name and not (directory / name[1]).is_dir():
        return _root() / "hub" / given
    return directory / os.path.expanduser(given)


def is_named(path: Path) -> bool:
    """A hidden folder there is an export that is still being checked."""
    return path.parent.parent == _root() / "hub" and not path.name.startswith(".")


def exported(path: Path) -> Path:
    """For a name or a downloaded folder, its export, which is made if need be. Else `path`."""
    if is_named(path):
        source, entry, stamps = f"{path.parent.name}/{path.name}", path, {}
    elif _is_downloaded(path):
        path = path.resolve()
        digest = hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
        source, entry = str(path), _root() / "local" / f"{path.name[:64]}-{digest}"
        stamps = {name: _stamp(file) for name, file in _files(path).items()}
    else:
        return path
    if _is_intact(entry, stamps):  # With no lock, so that a read-only cache works.
        return entry
    entry.parent.mkdir(parents=True, exist_ok=True)
    with open(_beside(entry, "lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _is_intact(entry, stamps):  # Another process may have made it meanwhile.
            _beside(entry, "json").unlink(missing_ok=True)
            shutil.rmtree(entry, ignore_errors=True)
            _export(source, entry, lock)
            files = {name: [*_stamp(file), _digest(file)] for name, file in _files(entry).items()}
            _beside(entry, "json").write_text(json.dumps({"source": stamps, "files": files}))
    return entry


def _root() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "pyinterp", "models")
    return Path(os.path.abspath(os.path.expanduser(os.environ.get(VARIABLE) or usual)))


def _beside(entry: Path, suffix: str) -> Path:
    return entry.with_name(f".{entry.name}.{suffix}")


def _is_downloaded(path: Path) -> bool:
    is_ours = (path / MANIFEST).exists() or (path / PROGRAM).exists()
    return (path / "config.json").is_file() and not is_ours


def _files(folder: Path) -> dict[str, Path]:
    """All but the hidden ones, which git and Hugging Face's client keep for themselves."""
    files = {}
    for parent, folders, names in folder.walk():
        folders[:] = [name for name in folders if name[0] != "." and parent / name != _root()]
        for file in (parent / name for name in names if name[0] != "."):
            if file.is_file():
                files[file.relative_to(folder).as_posix()] = file
    return files


def _stamp(file: Path) -> list[int]:
    status = file.stat()
    return [status.st_size, status.st_mtime_ns]


def _digest(file: Path) -> str:
    with open(file, "rb") as data:
        return hashlib.file_digest(data, "sha256").hexdigest()


def _is_intact(entry: Path, source: dict[str, Any]) -> bool:
    """Only a file with another time is read, as one that was copied or written to has."""
    try:
        record = read_json(_beside(entry, "json"))
        files = _files(entry)
        if record["source"] != source or record["files"].keys() != files.keys():
            return False
        return all(
            _stamp(files[name]) == stamp or _digest(files[name]) == digest
            for name, (*stamp, digest) in record["files"].items()
        )
    except FileNotFoundError, ValueError, LookupError, TypeError, AttributeError:
        return False


def _export(source: str, entry: Path, lock: IO[str]) -> None:
    """In a child, which takes PyTorch's memory with it. It holds the lock too, should we die."""
    print(f"Exporting {source} to {entry}, which later uses will load", file=sys.stderr, flush=True)
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "pyinterp", "export", source, entry],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=[lock.fileno()],
    ) as child:
        assert child.stdout is not None
        try:
            error = _relay(child.stdout)
        except BaseException:
            child.terminate()
            raise
    if child.returncode:
        killed = f"it was ended by signal {-child.returncode}; is there enough memory?"
        cause = error or (killed if child.returncode < 0 else f"exit code {child.returncode}")
        local = "" if os.path.isabs(source) else "there is no such path, and as a name "
        raise UsageError(f"{source}: {local}it could not be exported: {cause}")


def _relay(output: IO[bytes]) -> str:
    """Shows the child's progress, and gives its error. A progress bar's lines end with a CR."""
    with io.TextIOWrapper(output, errors="replace", newline="") as lines:
        for line in lines:
            if ERROR_PREFIX in line:
                return (line.partition(ERROR_PREFIX)[2] + lines.read()).strip()
            print(line, end="", file=sys.stderr, flush=True)
    return ""
