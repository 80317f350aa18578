"""The tenants that are configured, those that are loaded, and changes to them."""

import asyncio
import logging
import time
import weakref
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import prometheus_client
from starlette.exceptions import HTTPException

import pyinterp
from pyinterp._errors import UsageError
from pyinterp._tenants.explaining import explain
from pyinterp._tenants.model import Model, load_model
from pyinterp._tenants.tenant import check_name
from pyinterp.serve._admission import Allowance
from pyinterp.serve._config import Config, TenantConfig, check_files, read_config
from pyinterp.serve._metrics import Metrics, TenantObserver
from pyinterp.serve._threads import finished, in_thread
from pyinterp.text.cache_budget import process_budget
from pyinterp.text.errors import SetupError
from pyinterp.text.tenant import Tenant

log = logging.getLogger("pyinterp.serve")


class LoadError(Exception):
    """A tenant could not start. The message has no traceback; `details` does."""

    def __init__(self, tenant: str, cause: BaseException) -> None:
        super().__init__(f"tenant {tenant!r} failed to load: {type(cause).__name__}: {cause}")
        self.details = f"tenant {tenant!r} failed to load:\n{explain(cause)}"


@dataclass(frozen=True)
class Served:
    """One loaded version of a tenant."""

    tenant: Tenant
    model: Model
    config: TenantConfig
    allowance: Allowance  # shared by all versions, so that a replacement doubles no limit
    loaded_at: int  # seconds since the epoch


class Repository:
    """Entering it loads the tenants that start with the server; leaving it drains them all."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.configured = config.tenants
        self.loaded: dict[str, Served] = {}
        # It never falls, since a version that was replaced or unloaded may still have requests.
        self.drain_seconds = config.drain_seconds
        self._allowances: dict[str, Allowance] = {}
        self._reasons: dict[str, str] = {}  # why a tenant is not loaded
        self._changing = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self._loading_model = defaultdict[Path, asyncio.Lock](asyncio.Lock)
        self._models = weakref.WeakValueDictionary[Path, Model]()  # kept alive by their tenants
        self._models_in_loads: list[Model] = []
        self.metrics = Metrics(self._models)
        self._draining: dict[asyncio.Task[None], Model] = {}

    async def __aenter__(self) -> Self:
        process_budget()  # This checks its variable, which only a restart can mend.
        tenants = [tenant for tenant in self.configured.values() if tenant.autoload]
        for tenant in tenants:
            check_files(tenant)
        if self.config.host_torch:
            try:
                pyinterp.host_torch()
            except ImportError as error:
                raise UsageError(str(error)) from None
        try:
            for tenant in tenants:
                await self._load(tenant)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        while self.loaded:
            self._retire(self.loaded.popitem()[1])
        await asyncio.gather(*self._draining)

    def knows(self, name: str) -> bool:
        return name in self.loaded or name in self.configured

    def check_known(self, name: str) -> None:
        if not self.knows(name):
            if "/versions/" in name:
                raise HTTPException(
                    404, "tenants have no versions; leave /versions/ out of the URL"
                )
            raise HTTPException(404, f"there is no tenant {check_name(name)!r}")

    def find(self, name: str) -> Served:
        self.check_known(name)
        if name not in self.loaded:
            raise HTTPException(404, f"tenant {name!r} is not loaded")
        return self.loaded[name]

    def is_ready(self, name: str) -> bool:
        return name in self.loaded and self.loaded[name].tenant._status().replicas > 0

    def report(self) -> bytes:
        """The text of /metrics."""
        for name, allowance in self._allowances.items():
            served = self.loaded.get(name)
            waiting = served.tenant._status().waiting if served else 0
            self.metrics.queue_depth.labels(name).set(waiting)
            self.metrics.admitted.labels(name).set(allowance.requests)
        return prometheus_client.generate_latest(self.metrics.registry)

    def index(self) -> list[dict[str, str]]:
        try:
            self._reread()
        except UsageError as error:
            log.warning("the index lists the last good config: %s", error)
        rows = []
        for name in dict.fromkeys([*self.configured, *self.loaded]):
            reason = "no interpreter left" if name in self.loaded else "not loaded"
            state = {"state": "UNAVAILABLE", "reason": self._reasons.get(name, reason)}
            if self.is_ready(name):
                state = {"state": "READY", "reason": ""}
            rows.append({"name": name} | state)
        return rows

    async def load(self, name: str) -> None:
        """Add or replace a tenant, from the config and its files as they are now."""
        self._reread()
        self.check_known(name)
        if name not in self.configured:
            raise HTTPException(404, f"tenant {name!r} is no longer in the config")
        tenant = self.configured[name]
        check_files(tenant)
        async with self._changing[name]:
            try:
                await self._load(tenant)
            except LoadError as error:
                log.error("%s", error.details)
                if name not in self.loaded:
                    self._reasons[name] = "failed to load"
                raise HTTPException(400, str(error)) from None
        log.info("tenant %r is loaded", name)

    async def unload(self, name: str) -> None:
        self.check_known(name)
        async with self._changing[name]:
            if served := self.loaded.pop(name, None):
                self._retire(served)
                log.info("tenant %r is unloaded", name)

    def _reread(self) -> None:
        if self.config.path:
            try:
                self.configured = read_config(self.config.path).tenants
            except OSError as error:
                raise UsageError(f"cannot read the config: {error}") from None

    async def _load(self, config: TenantConfig) -> None:
        model = await self._model(config)
        self._models_in_loads.append(model)
        try:
            await self._start(config, model)
        finally:
            self._models_in_loads.remove(model)

    async def _start(self, config: TenantConfig, model: Model) -> None:
        name = config.name
        tenant = await _loading(name, lambda: Tenant(model, name, **config.keywords()))
        tenant._observer = observer = TenantObserver(self.metrics, name)
        for row in tenant.registrations():
            observer.counted({(row.op, row.key): row.calls})
        self.metrics.add_tenant(name)
        self._reasons.pop(name, None)
        if name not in self._allowances:
            everyone = self._allowances.values()
            self._allowances[name] = Allowance(self.config.max_buffered_bytes, everyone)
        self.drain_seconds = max(self.drain_seconds, config.drain_seconds)
        # From here on, new requests reach the new version; the old one finishes what it has.
        old = self.loaded.get(name)
        self.loaded[name] = Served(tenant, model, config, self._allowances[name], int(time.time()))
        if old:
            self._retire(old)

    async def _model(self, config: TenantConfig) -> Model:
        path = config.model.resolve()
        async with self._loading_model[path]:
            await self._forget_if_unused(path)
            if (model := self._models.get(path)) is None:
                model = await _loading(config.name, lambda: _read_model(config.model))
                self._models[path] = model
            return model

    async def _forget_if_unused(self, path: Path) -> None:
        """A tenant that drains, or the error of one that failed, may keep an old model alive."""
        model = self._models.get(path)
        in_use = [*self._models_in_loads, *(served.model for served in self.loaded.values())]
        if model is None or model in in_use:
            return
        del self._models[path]
        if model._file is not None:
            # The file is about to run again, under the same name and with the same operators.
            if drains := [task for task, its_model in self._draining.items() if its_model is model]:
                await asyncio.wait(drains)
            model._file.close()

    def _retire(self, served: Served) -> None:
        task = asyncio.create_task(finished(served.tenant._begin_close(drain=True)))
        self._draining[task] = served.model
        task.add_done_callback(self._draining.pop)


def _read_model(path: Path) -> Model:
    model = load_model(path)
    # Reading a tokenizer holds the GIL for long, which no request should have to wait for.
    if (text_model := model._text) and text_model.abilities:
        try:
            text_model.prepare()
        except SetupError as error:
            # It still loads, for the routes that do not need the faulty part.
            log.warning("%s will fail some or all of OpenAI's requests: %s", path, error)
    return model


async def _loading[T](name: str, step: Callable[[], T]) -> T:
    """Take one slow step of loading a tenant, while the others are served."""
    future = in_thread(step)
    await finished(future)
    if error := future.exception():
        raise LoadError(name, error)
    return future.result()
