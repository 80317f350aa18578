"""The tenants that are configured, those that are loaded, and changes to them."""

import asyncio
import logging
import time
import weakref
from dataclasses import dataclass
from typing import Self

import prometheus_client
from starlette.exceptions import HTTPException
from starlette.requests import Request

import pyinterp
from pyinterp._errors import UsageError
from pyinterp._tenants.model import Model
from pyinterp._tenants.tenant import Tenant, check_name
from pyinterp.serve._access import visit_of
from pyinterp.serve._config import (
    Config,
    TenantConfig,
    check_files,
    check_folder,
    names_in,
    read_config,
    tenant_in,
)
from pyinterp.serve._folder import Residents
from pyinterp.serve._metrics import Metrics, TenantObserver
from pyinterp.serve._models import Models
from pyinterp.serve._pending_bodies import PendingBodies
from pyinterp.serve._threads import LoadError, loading
from pyinterp.serve._transfers import Transfers

log = logging.getLogger("pyinterp.serve")


@dataclass(frozen=True)
class Served:
    """One loaded version of a tenant."""

    tenant: Tenant
    model: Model
    config: TenantConfig
    loaded_at: int  # seconds since the epoch


class Repository:
    """Entering it loads the tenants that start with the server; leaving it drains them all."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.configured = config.tenants
        self.loaded: dict[str, Served] = {}
        # It never falls, since a version that was replaced or unloaded may still have requests.
        self.drain_seconds = config.drain_seconds
        self.models = Models()
        self.folder_model: Model | None = None  # It stays loaded, so that tenants start quickly.
        self.metrics = Metrics(self.models.newest)
        self.transfers = Transfers(config)
        self.pending_bodies = PendingBodies(config, self.loaded.__contains__)
        self._residents = config.folder and Residents(config.folder, self._evict)
        self._failed: set[str] = set()  # those of the config whose last load failed
        self._changing = weakref.WeakValueDictionary[str, asyncio.Lock]()
        self._listing = asyncio.Lock()

    async def __aenter__(self) -> Self:
        if self.config.host_torch:
            try:
                pyinterp.host_torch()
            except ImportError as error:
                raise UsageError(str(error)) from None
        try:
            await self._read_folder_model()
            await self._autoload()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._residents:
            await self._residents.settle()
        while self.loaded:
            self._retire(self.loaded.popitem()[1])
        await self.models.settle()

    async def _autoload(self) -> None:
        """A broken tenant fails alone, unless that leaves nothing to serve."""
        errors: list[LoadError | UsageError] = []
        for tenant in self.configured.values():
            try:
                if tenant.autoload:
                    await self._load(tenant)
            except (LoadError, UsageError) as error:
                errors.append(error)
        fatal = errors.pop() if errors and not (self.loaded or self.config.folder) else None
        for each in errors:
            _log_failure(each)
        if fatal:
            raise fatal

    # Finding tenants

    def knows(self, name: str) -> bool:
        return name in self.loaded or self._config_of(name) is not None

    def _config_of(self, name: str) -> TenantConfig | None:
        folder = self.config.folder
        return self.configured.get(name) or (tenant_in(folder, name) if folder else None)

    def _in_folder(self, name: str) -> bool:
        """For a known name."""
        return self._residents is not None and name not in self.configured

    def check_known(self, request: Request, name: str) -> None:
        """To a caller that may not use a tenant, it looks like one that does not exist."""
        visit = visit_of(request)
        if len(name) > 256 or not (visit.caller.may_use(name) and self.knows(name)):
            if "/versions/" in name:
                message = "tenants have no versions; leave /versions/ out of the URL"
                raise HTTPException(404, message)
            raise HTTPException(404, f"there is no tenant {check_name(name)!r}")
        visit.notes["tenant"] = name

    async def acquire(self, request: Request, name: str) -> Served:
        """The request's tenant. One from the folder loads now, and stays until the request ends."""
        self.check_known(request, name)
        if self._residents and self._in_folder(name):
            visit_of(request).cleanup.enter_context(self._residents.using(name))
            if name not in self.loaded:
                await self._residents.load(name, lambda: self._load_on_demand(name))
        return self.find(name)

    def find(self, name: str) -> Served:
        if name in self.loaded:
            return self.loaded[name]
        if name in self._failed:
            raise _failed_to_load(name)
        raise HTTPException(404, f"tenant {name!r} is not loaded")

    def is_ready(self, name: str) -> bool:
        """For a known name: whether a request would be taken."""
        if name in self.loaded:
            return self.loaded[name].tenant._status().replicas > 0
        return self._in_folder(name)

    def out_of_service(self) -> list[str]:
        """Those with no interpreter left. One of the folder fails alone, until it is evicted."""
        lost = (name for name in self.loaded if not self.is_ready(name))
        return [name for name in lost if not self._in_folder(name)]

    async def names(self, request: Request) -> list[str]:
        """All tenants that the caller may use."""
        found = []
        if self.config.folder:
            async with self._listing:
                found = await asyncio.to_thread(names_in, self.config.folder)
        names = dict.fromkeys([*self.configured, *found, *self.loaded])
        return list(filter(visit_of(request).caller.may_use, names))

    def model_of(self, name: str) -> Model | None:
        """For a known name: the model that would answer a request."""
        if name in self.loaded:
            return self.loaded[name].model
        return self.folder_model if self._in_folder(name) else None

    async def index(self, request: Request) -> list[dict[str, str]]:
        try:
            self._reread()
        except UsageError as error:
            log.warning("the index lists the last good config: %s", error)
        rows = []
        for name in await self.names(request):
            if name in self.loaded:
                reason = "" if self.is_ready(name) else "no interpreter left"
            else:
                reason = "failed to load" if name in self._failed else "not loaded"
            state = "UNAVAILABLE" if reason else "READY"
            rows.append({"name": name, "state": state, "reason": reason})
        return rows

    def report(self) -> bytes:
        """The text of /metrics."""
        for name, served in self.loaded.items():
            self.metrics.queue_depth.labels(name).set(served.tenant._status().waiting)
        self.metrics.loaded.set(len(self.loaded))
        return prometheus_client.generate_latest(self.metrics.registry)

    # Changing tenants

    async def load(self, request: Request, name: str) -> None:
        """Add or replace a tenant, from the config and its files as they are now."""
        self._reread()
        self.check_known(request, name)
        if (tenant := self._config_of(name)) is None:
            raise HTTPException(404, f"tenant {name!r} is no longer in the config")
        try:
            if self._residents and self._in_folder(name):
                await self._read_folder_model()
                await self._residents.reload(name, lambda: self._load(tenant))
            else:
                await self._load(tenant)
        except LoadError as error:
            _log_failure(error)
            raise HTTPException(400, str(error)) from None
        log.info("tenant %r is loaded", name)

    async def unload(self, request: Request, name: str) -> None:
        self.check_known(request, name)
        async with self._changing.setdefault(name, asyncio.Lock()):
            if self._residents:
                self._residents.forget(name)
            self._failed.discard(name)
            if served := self.loaded.pop(name, None):
                self._retire(served)
                self.metrics.queue_depth.labels(name).set(0)
                log.info("tenant %r is unloaded", name)

    def _reread(self) -> None:
        if self.config.path:
            try:
                self.configured = read_config(self.config.path).tenants
            except OSError as error:
                raise UsageError(f"cannot read the config: {error}") from None

    async def _read_folder_model(self) -> None:
        if folder := self.config.folder:
            check_folder(folder)
            model = await self.models.take(folder.defaults.model, folder.defaults.name)
            if self.folder_model:
                self.models.give_back(self.folder_model)
            self.folder_model = model

    async def _load_on_demand(self, name: str) -> None:
        try:
            if (tenant := self._config_of(name)) is None:
                raise HTTPException(404, f"there is no tenant {name!r}")
            await self._load(tenant)
        except (LoadError, UsageError) as error:
            _log_failure(error)
            raise _failed_to_load(name) from None

    async def _load(self, config: TenantConfig) -> None:
        name = config.name
        async with self._changing.setdefault(name, asyncio.Lock()):
            if self.folder_model and self._in_folder(name):
                model = self.models.share(self.folder_model)
            else:
                try:
                    check_files(config)
                    model = await self.models.take(config.model, name)
                except LoadError, UsageError:
                    self._failed.add(name)
                    raise
            try:
                tenant = await loading(name, lambda: Tenant(model, name, **config.keywords()))
            except BaseException:
                self.models.give_back(model)
                self._failed |= {name} & self.configured.keys()
                del model  # The error's traceback would keep it.
                raise
            self._serve(tenant, model, config)

    def _serve(self, tenant: Tenant, model: Model, config: TenantConfig) -> None:
        name = config.name
        tenant._observer = observer = TenantObserver(self.metrics, name)
        for row in tenant.registrations():
            observer.counted({(row.op, row.key): row.calls})
        self.metrics.add_tenant(name)
        self._failed.discard(name)
        self.drain_seconds = max(self.drain_seconds, config.drain_seconds)
        # From here on, new requests reach the new version; the old one finishes what it has.
        old = self.loaded.get(name)
        self.loaded[name] = Served(tenant, model, config, int(time.time()))
        if old:
            self._retire(old)

    def _evict(self, name: str) -> None:
        """Nothing of it stays, so that memory does not grow with the tenants ever used."""
        if self._in_folder(name):  # The config may have taken the name since.
            self._retire(self.loaded.pop(name))
            self.metrics.remove_tenant(name)
            self.metrics.evictions.inc()

    def _retire(self, served: Served) -> None:
        self.models.give_back(served.model, served.tenant._begin_close(drain=True))


def _failed_to_load(name: str) -> HTTPException:
    return HTTPException(500, f"tenant {name!r} failed to load; see the server's log")


def _log_failure(error: LoadError | UsageError) -> None:
    log.error("%s", error.details if isinstance(error, LoadError) else error)
