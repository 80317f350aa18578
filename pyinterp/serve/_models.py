"""One copy of each model, for as long as tenants use it and its files stay as they were."""

import asyncio
import gc
import logging
import os
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterable
from concurrent.futures import Future
from pathlib import Path

from pyinterp import _C
from pyinterp._tenants.model import Model, load_model
from pyinterp._tenants.model_cache import exported
from pyinterp._tenants.siblings import top_of
from pyinterp._tenants.snapshot import read_source
from pyinterp.serve._threads import finished, in_thread, loading
from pyinterp.text.errors import SetupError

log = logging.getLogger("pyinterp.serve")

type Stamps = dict[Path, tuple[int, int, int] | None]

# A Python model's load() may read anything. These are the files beside it that count as its own.
_DATA_SUFFIXES = {".safetensors", ".pt", ".pt2", ".pth", ".bin", ".npy", ".npz", ".pkl", ".gguf"}


class Models:
    def __init__(self) -> None:
        self.newest = weakref.WeakValueDictionary[Path, Model]()
        self._stamps = weakref.WeakKeyDictionary[Model, Stamps]()
        self._users = Counter[Model]()
        self._reading = defaultdict[Path, asyncio.Lock](asyncio.Lock)
        self._draining: dict[asyncio.Task[None], Path] = {}

    async def take(self, given: Path, tenant: str) -> Model:
        """The model as its files are now. Give it back when the tenant ends, or fails to start."""
        path = given.resolve()
        async with self._reading[path]:
            model = self.newest.get(path)
            if model is not None and not self._users[model]:
                model = None
                await self._forget(path)
            if model is None or self._stamps[model] != _stamps(self._stamps[model]):
                model, stamps = await loading(tenant, lambda: _read(given))
                self.newest[path], self._stamps[model] = model, stamps
            return self.share(model)

    def share(self, model: Model) -> Model:
        """Count one more user of a model that has one."""
        self._users[model] += 1
        return model

    def give_back(self, model: Model, closed: Future[None] | None = None) -> None:
        """`closed` is done once the tenant has finished its requests."""
        self._users[model] -= 1
        if was_last := not self._users[model]:
            del self._users[model]
        path = next((path for path, each in self.newest.items() if each is model), Path())
        task = asyncio.create_task(_drain(closed, was_last))
        self._draining[task] = path
        task.add_done_callback(self._draining.pop)

    async def settle(self) -> None:
        await asyncio.gather(*self._draining)

    async def _forget(self, path: Path) -> None:
        """A tenant that drains, or the error of one that failed, may keep an old model alive."""
        if file := self.newest.pop(path)._file:
            # The file is about to run again, under the same name and with the same operators.
            if drains := [task for task, its_path in self._draining.items() if its_path == path]:
                await asyncio.wait(drains)
            file.close()


async def _drain(closed: Future[None] | None, was_last: bool) -> None:
    if closed:
        await finished(closed)
    if was_last:
        await finished(in_thread(_return_memory))


def _return_memory() -> None:
    """Each load runs on another thread, and glibc keeps what was freed in that thread's arena."""
    gc.collect()
    _C.trim_memory()


def _read(path: Path) -> tuple[Model, Stamps]:
    exported(path)  # A name has no files before this.
    stamps = _stamps(_files_of(path))  # First, so that a change during the reading shows later.
    model = load_model(path)
    # Reading a tokenizer holds the GIL for long, which no request should have to wait for.
    try:
        if model._text and model._text.abilities:
            model._text.prepare()
    except SetupError as error:
        # It still loads, for the routes that do not need the faulty part.
        log.warning("%s will fail some or all of OpenAI's requests: %s", path, error)
    return model, stamps


def _files_of(path: Path) -> list[Path]:
    if path.is_dir():  # The folder's own stamp changes when a file is added.
        return [path, *(file for file in path.iterdir() if file.is_file())]
    if path.suffix.lower() == ".py":
        siblings = read_source(path, "model")[2]
        modules = [name for name in siblings["spans"] if top_of(name) in siblings["imported"]]
        data = [file for file in path.parent.iterdir() if file.suffix in _DATA_SUFFIXES]
        return [path, *data, *(path.parent / name for name in modules)]
    return [path]


def _stamps(files: Iterable[Path]) -> Stamps:
    stamps: Stamps = {}
    for file in files:
        try:
            status = os.stat(file)
            stamps[file] = status.st_ino, status.st_size, status.st_ctime_ns
        except OSError:
            stamps[file] = None
    return stamps
