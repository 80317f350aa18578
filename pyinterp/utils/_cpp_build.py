"""Compiling one library, and knowing when the cached one is still right."""

import fcntl
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

# Larger files, which are mostly the system's libraries, are known by their size and time.
_MOST_HASHED = 1 << 18
KEPT_SECONDS = 30 * 86400  # after a build's last use


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _fingerprint(file: str) -> str:
    status = os.stat(file)
    if status.st_size > _MOST_HASHED:
        return f"{status.st_size} {status.st_ctime_ns}"
    return _digest(Path(file).read_bytes())


class Build:
    """One source with one command, in a folder of its own.

    Each library is named after its contents. A record beside it lists the files that went into it.
    """

    def __init__(
        self, root: Path, name: str, source: str, command: list[str], linking: list[str]
    ) -> None:
        self.name, self.source, self.command, self.linking = name, source, command, linking
        identity = source, command, linking, os.stat(command[0]).st_mtime_ns
        self.folder = root / f"{name}-{_digest(repr(identity).encode())}"

    def library(self, verbose: bool) -> Path:
        """The library, which is built now unless it is in the cache."""
        with suppress(OSError):  # It is new, or the cache is read-only.
            os.utime(self.folder / "lock")
        if found := self._cached():
            return found
        _prune(self.folder.parent)
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Whoever comes first builds, while other interpreters and processes wait.
        with open(self.folder / "lock", "wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return self._cached() or self._compile(verbose)

    def _cached(self) -> Path | None:
        return next(filter(self._is_current, self.folder.glob(f"{self.name}-*.so")), None)

    def _is_current(self, library: Path) -> bool:
        """False if it is damaged or out of date."""
        try:
            inputs = json.loads(library.with_suffix(".json").read_bytes())
            is_same = inputs == {file: _fingerprint(file) for file in inputs}
            return bool(is_same and self._path_for(library) == library)
        except OSError, ValueError, TypeError:
            return False

    def _path_for(self, library: Path) -> Path:
        return self.folder / f"{self.name}-{_digest(library.read_bytes())}.so"

    def _compile(self, verbose: bool) -> Path:
        file, partial = self.folder / f"{self.name}.cpp", self.folder / "partial.so"
        included, linked = self.folder / "included.d", self.folder / "linked.d"
        file.write_text(self.source, encoding="utf-8")
        began = file.stat().st_ctime_ns
        command = [*self.command, str(file), *self.linking, "-o", str(partial)]
        command += ["-MMD", "-MT", "library", "-MF", str(included)]
        command += ["-Xlinker", f"--dependency-file={linked}"]
        self._run(command, verbose)
        library = partial.replace(self._path_for(partial))

        named = [*_included_files(included), *_linked_files(linked), *self.command, *self.linking]
        inputs = {each: _fingerprint(each) for each in named if os.path.isfile(each)}
        # The compiler may have read either version of a file that was saved meanwhile.
        if all(os.stat(each).st_ctime_ns <= began for each in inputs):
            library.with_suffix(".json").write_text(json.dumps(inputs))
        return library

    def _run(self, command: list[str], verbose: bool) -> None:
        if verbose:
            print(shlex.join(command), file=sys.stderr)
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            check=False,
        )
        if result.returncode:
            raise RuntimeError(f"cannot compile {self.name}:\n{result.stdout.rstrip()}")
        if verbose:
            print(result.stdout, end="", file=sys.stderr)


def _prune(root: Path) -> None:
    """The time of a build's lock is that of its last use."""
    for lock in root.glob(f"*-{'[0-9a-f]' * 16}/lock"):
        with suppress(OSError):
            is_ours = lock.with_name(f"{lock.parent.name[:-17]}.cpp").exists()
            if is_ours and lock.stat().st_mtime < time.time() - KEPT_SECONDS:
                shutil.rmtree(lock.parent)


def _included_files(rule: Path) -> list[str]:
    """A rule for make has the target, and then the files, with a backslash before each space."""
    words = re.findall(r"(?:\\[ #]|[^\s\\])+", os.fsdecode(rule.read_bytes()))
    return [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words[1:]]


def _linked_files(rule: Path) -> list[str]:
    """The linker writes a file on each line, and GNU's escapes nothing."""
    lines = os.fsdecode(rule.read_bytes()).partition("\n\n")[0].splitlines()[1:]
    return [line.removesuffix("\\").strip() for line in lines]
