"""Who may call the server: hosts, origins, API keys and the admin token."""

import contextlib
import fnmatch
import hashlib
import hmac
import ipaddress
import logging
import os
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pyinterp._errors import UsageError
from pyinterp.serve._config import Config
from pyinterp.serve._http import CLIENT_LEFT, Refusal, error_response, route_path

KEYS_VARIABLE = "PYINTERP_API_KEYS"

log = logging.getLogger("pyinterp.serve")

# Probes carry no key, and the page must load before it can ask for one.
_OPEN_PATHS = re.compile(r"/|/page/.*|/health|/v2/health/(live|ready)")
_HOST = re.compile(r"(?:\[(.*)\]|([^:]*))(?::\d*)?")
_ADDRESS = re.compile(r"[\da-fA-F:.]{1,45}")
_NEEDS_KEY = (
    f"needs an API key: set {KEYS_VARIABLE} or api_keys_file. To let in everyone who can reach "
    "the server, give --no-api-key, or no_api_key = true in serve.toml"
)


@dataclass(frozen=True)
class Caller:
    patterns: tuple[str, ...] = ("*",)  # of the tenants that it may use
    is_admin: bool = False
    identity: bytes = b""  # its key's digest

    def may_use(self, tenant: str) -> bool:
        return any(fnmatch.fnmatchcase(tenant, pattern) for pattern in self.patterns)


@dataclass
class Visit:
    """One request: who made it, what it holds until it ends, and what its log line says."""

    caller: Caller = Caller(patterns=())
    cleanup: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    status: int = CLIENT_LEFT
    notes: dict[str, object] = field(default_factory=dict)


def visit_of(request: Request) -> Visit:
    visit: Visit = request.scope["pyinterp.visit"]
    return visit


class Access:
    """Making one reads the keys, and refuses a config that would leave the server open."""

    def __init__(self, config: Config, admin_token: str | None = None) -> None:
        self.config = config
        self.has_admin = bool(admin_token)
        self._callers = _read_keys(os.environ.get(KEYS_VARIABLE, "").split(","), KEYS_VARIABLE)
        if path := config.api_keys_file:
            try:
                lines = path.read_text("utf-8-sig").splitlines()
            except (OSError, UnicodeDecodeError) as error:
                raise UsageError(f"api_keys_file: cannot read {path}: {error}") from None
            if not (keys := _read_keys(lines, str(path))):
                raise UsageError(f"api_keys_file: {path} has no key")
            self._callers += keys
        self._needs_key = bool(self._callers)
        if self._needs_key and config.no_api_key:
            raise UsageError("no_api_key is set, and so are API keys; remove one of them")
        self._is_guarded = self._needs_key or config.no_api_key
        self._on_loopback = _is_loopback(config.host)
        if not self._on_loopback and not self._is_guarded:
            raise UsageError(f"listening on {config.host}, beyond loopback, {_NEEDS_KEY}")
        if admin_token:
            self._callers.append((_digest(admin_token.encode()), Caller(is_admin=True)))

    def caller(self, request: Request) -> Caller:
        """Whoever made the request, if it may come in."""
        # Under Ray the config does not say where the proxy listens, and the connection does.
        address = (request.scope.get("server") or ["localhost"])[0]
        on_loopback = self._on_loopback and _is_loopback(address)
        self._check_site(request, on_loopback)
        if _OPEN_PATHS.fullmatch(route_path(request)):
            return Caller(patterns=())
        if not on_loopback and not self._is_guarded:
            raise HTTPException(403, f"serving beyond loopback {_NEEDS_KEY}")
        scheme, _, key = request.headers.get("Authorization", "").partition(" ")
        given = _digest(key.strip().encode("latin-1") if scheme.lower() == "bearer" else b"")
        # Digests have one length and all are compared, so the time tells nothing about a key.
        found = [caller for digest, caller in self._callers if hmac.compare_digest(digest, given)]
        if found:
            patterns = tuple(pattern for caller in found for pattern in caller.patterns)
            return Caller(patterns, any(caller.is_admin for caller in found), given)
        if self._needs_key:
            raise unauthorised("this server needs a valid API key, as 'Authorization: Bearer KEY'")
        return Caller()

    def _check_site(self, request: Request, on_loopback: bool) -> None:
        """Any web page can make a browser send to loopback, even under the page's own name."""
        host = request.headers.get("Host", "localhost").lower()
        if on_loopback or self.config.allowed_hosts:
            parts = _HOST.fullmatch(host)
            name = (parts[1] or parts[2] or "") if parts else host
            listed = (fnmatch.fnmatchcase(name, each.lower()) for each in self.config.allowed_hosts)
            # Clients on this machine often call the address 0.0.0.0, which stands for it.
            if not (_is_loopback(name) or name == "0.0.0.0" or any(listed)):
                raise HTTPException(403, f"the Host {name!r:.80} is not in allowed_hosts")
        origin = request.headers.get("Origin")
        if origin is None or origin.lower().partition("://")[2] == host:
            return
        if not {origin, "*"} & set(self.config.allowed_origins):
            raise HTTPException(403, f"the Origin {origin!r:.80} is not in allowed_origins")


def unauthorised(message: str) -> HTTPException:
    error = Refusal(401, message, code="invalid_api_key")
    error.headers = {"WWW-Authenticate": "Bearer"}
    return error


def _read_keys(entries: Iterable[str], source: str) -> list[tuple[bytes, Caller]]:
    """An entry is a key, and then the tenants that it may use, if not all."""
    callers = []
    for number, entry in enumerate(entries, 1):
        match re.sub(r"(^|\s)#.*", "", entry).split():
            case [key, *_] if not (key.isascii() and key.isprintable()):
                raise UsageError(f"{source}, entry {number}: a key must be printable ASCII")
            case [key, *patterns]:
                callers.append((_digest(key.encode()), Caller(tuple(patterns or ["*"]))))
    return callers


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()


def _is_loopback(host: str) -> bool:
    try:
        return host in ("127.0.0.1", "localhost") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Gate:
    """The middleware that lets a request in, and logs one line when it ends."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        arrival, request = time.monotonic(), Request(scope)
        visit = scope["pyinterp.visit"] = Visit()

        async def noting_status(message: Message) -> None:
            if message["type"] == "http.response.start":
                visit.status = message["status"]
            await send(message)

        app = self._app
        try:
            visit.caller = self._access.caller(request)
        except HTTPException as error:
            app = await error_response(request, error)
        try:
            with visit.cleanup:
                await app(scope, receive, noting_status)
        except Exception:
            visit.status = 500
            raise
        finally:
            if self._access.config.access_log:
                _log_line(request, visit, time.monotonic() - arrival)


def _log_line(request: Request, visit: Visit, seconds: float) -> None:
    """It has the route's pattern and not the path, so that no text of a client's gets in."""
    route = getattr(request.scope.get("route"), "path_format", "-")
    # uvicorn takes it from X-Forwarded-For, which a proxy on loopback may pass on unread.
    client = host if request.client and _ADDRESS.fullmatch(host := request.client.host) else "-"
    notes = "".join(f" {name}={value}" for name, value in visit.notes.items())
    log.info(
        "%s %s %s %d %.1f ms%s", client, request.method, route, visit.status, seconds * 1e3, notes
    )
