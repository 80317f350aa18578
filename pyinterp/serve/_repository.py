"""The tenants that are configured, those that are loaded, and changes to them."""

import asyncio
import logging
import weakref
from collections import defaultdict
from pathlib import Path
from typing import Self

from starlette.exceptions import HTTPException

from pyinterp._tenants.model import Model, UsageError, load_model
from pyinterp._tenants.tenant import check_name, read_overrides
from pyinterp.serve._config import Config, TenantConfig, check_files, read_config
from pyinterp.serve._metrics import Metrics
from pyinterp.serve._pool import LoadError, Pool
from pyinterp.serve._threads import finishes, in_thread

log = logging.getLogger("pyinterp.serve")


class Repository:
    """Entering it loads the tenants that start with the server; leaving it drains them all."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.metrics = Metrics()
        self.configured = config.tenants
        self.loaded: dict[str, Pool] = {}
        self._reasons: dict[str, str] = {}  # why a tenant is not loaded
        self._changing = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self._loading_model = defaultdict[Path, asyncio.Lock](asyncio.Lock)
        self._models = weakref.WeakValueDictionary[Path, Model]()  # kept alive by their tenants
        self._draining: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        tenants = [tenant for tenant in self.configured.values() if tenant.autoload]
        for tenant in tenants:
            check_files(tenant)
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

    def find(self, name: str) -> Pool:
        self.check_known(name)
        if name not in self.loaded:
            raise HTTPException(404, f"tenant {name!r} is not loaded")
        return self.loaded[name]

    def is_ready(self, name: str) -> bool:
        return name in self.loaded and self.loaded[name].replicas > 0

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
            if pool := self.loaded.pop(name, None):
                self._retire(pool)
                log.info("tenant %r is unloaded", name)

    def _reread(self) -> None:
        if self.config.path:
            try:
                self.configured = read_config(self.config.path).tenants
            except OSError as error:
                raise UsageError(f"cannot read the config: {error}") from None

    async def _load(self, tenant: TenantConfig) -> None:
        try:
            overrides = read_overrides(tenant.file)
        except OSError as error:
            raise LoadError(tenant.name, error) from None
        pool = Pool(tenant, await self._model(tenant), overrides, self.metrics)
        await pool.start()
        self.metrics.add_tenant(tenant.name)
        self._reasons.pop(tenant.name, None)
        # From this line on, new requests reach the new pool; the old one finishes what it has.
        old, self.loaded[tenant.name] = self.loaded.get(tenant.name), pool
        if old:
            self._retire(old)

    async def _model(self, tenant: TenantConfig) -> Model:
        path = tenant.model.resolve()
        async with self._loading_model[path]:
            if (model := self._models.get(path)) is None:
                loading = in_thread(lambda: load_model(tenant.model))
                await finishes(loading, None)
                if error := loading.exception():
                    raise LoadError(tenant.name, error)
                model = self._models[path] = loading.result()
            return model

    def _retire(self, pool: Pool) -> None:
        task = asyncio.create_task(pool.drain())
        self._draining.add(task)
        task.add_done_callback(self._draining.discard)
