"""The most memory that requests can make the server hold. docs/reference/limits.md derives it."""

from pyinterp.serve._config import Config, TenantConfig
from pyinterp.serve._json import parsed_bytes
from pyinterp.serve._pending_bodies import BODIES

CONNECTION_BYTES = 2 * 2**20

# A body, its values at 8 bytes for every 2 of text, and those again as the input's dtype.
_DECODING = 8
# The outputs made contiguous, and those again as float32 if they are bfloat16.
_ENCODING = 3


def memory_bound(config: Config) -> int:
    pending = BODIES * config.max_json_bytes + parsed_bytes(config.max_json_bytes)
    shared = config.max_connections * CONNECTION_BYTES + pending
    if config.folder:
        shared += config.folder.max_loaded * _tenant_bound(config, config.folder.defaults)
    return shared + sum(_tenant_bound(config, tenant) for tenant in config.tenants.values())


def _tenant_bound(config: Config, tenant: TenantConfig) -> int:
    parsed = parsed_bytes(config.max_json_bytes)

    def buffered(largest: int) -> int:
        return min(tenant.places * largest, max(config.max_buffered_bytes, largest))

    running = _DECODING * config.max_body_bytes + parsed + _ENCODING * config.max_output_bytes
    return (
        tenant.places * CONNECTION_BYTES
        + buffered(max(config.max_body_bytes, parsed))
        + buffered(config.max_output_bytes)
        + tenant.seats * running
    )
