"""A folder that appears whole or not at all."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """An empty hidden folder beside `folder`, which takes its name if the block succeeds.

    The hidden name is always the same, so the next attempt clears what a killed process left. A
    lock tells that from the work of a live process, for which this waits.
    """
    hidden = folder.with_name(f".{folder.name}.partial")
    with _locked_folder(hidden):
        try:
            for left in hidden.iterdir():
                shutil.rmtree(left) if left.is_dir() else left.unlink()
            yield hidden
            hidden.rename(folder)
        except BaseException:
            shutil.rmtree(hidden, ignore_errors=True)
            raise


@contextmanager
def _locked_folder(path: Path) -> Iterator[None]:
    while True:  # The lock's last holder renames or removes the folder.
        path.mkdir(parents=True, exist_ok=True)
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except FileNotFoundError:
            continue
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            is_current = False
            with suppress(FileNotFoundError):
                is_current = os.path.samestat(os.fstat(descriptor), path.stat())
            if is_current:
                yield
                return
        finally:
            os.close(descriptor)
