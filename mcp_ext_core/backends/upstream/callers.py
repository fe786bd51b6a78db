"""A client, as far as it can be told from others."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self, get_args

import importlib_metadata
from mcp import ServerSession
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp_types import CLIENT_CAPABILITIES_META_KEY, CLIENT_INFO_META_KEY, PROTOCOL_VERSION_META_KEY, LoggingLevel
from mcp_types.version import LATEST_HANDSHAKE_VERSION, LATEST_MODERN_VERSION, MODERN_PROTOCOL_VERSIONS

from mcp_ext_core import sdk
from mcp_ext_core.dispatch.exchange import HOST_CALL
from mcp_ext_core.extension.context import Context
from mcp_ext_core.extension.principal import owner_of
from mcp_ext_core.registry.ids import OFFICIAL_IDS

LOG_LEVELS: tuple[str, ...] = get_args(LoggingLevel)
QUESTIONS = {"sampling/createMessage": "sampling", "elicitation/create": "elicitation", "roots/list": "roots"}
"""What a server can ask, and the capability that each question needs."""
_TELLING_HEADERS = (b"user-agent", b"x-forwarded-for", b"x-real-ip", b"forwarded")


@dataclass(frozen=True)
class Profile:
    """What an upstream learns of a client when it is greeted."""

    version: str = LATEST_MODERN_VERSION
    capabilities: Mapping[str, Any] = field(default_factory=dict)
    info: Mapping[str, Any] | None = None
    initialize: Mapping[str, Any] | None = None
    """The client's own `initialize` params, to be passed on whole."""
    principal: object = None

    @classmethod
    def declared_in(cls, method: str, params: Mapping[str, Any] | None) -> Self | None:
        """Read from a request that describes its client, if this one does."""
        principal = owner_of(get_access_token())
        match method, params:
            case "initialize", {"protocolVersion": str(version), "capabilities": dict(capabilities)}:
                version = LATEST_HANDSHAKE_VERSION if version in MODERN_PROTOCOL_VERSIONS else version
                assert params is not None
                return cls(version, capabilities, params.get("clientInfo"), params, principal)
            case _, {"_meta": dict(meta)} if meta.get(PROTOCOL_VERSION_META_KEY) in MODERN_PROTOCOL_VERSIONS:
                if isinstance(declared := meta.get(CLIENT_CAPABILITIES_META_KEY), dict):
                    return cls(
                        meta[PROTOCOL_VERSION_META_KEY], declared, meta.get(CLIENT_INFO_META_KEY), None, principal
                    )
        return None

    @classmethod
    def of(cls, ctx: Context) -> Self:
        describes_client = ctx.method == "initialize" or ctx.protocol_version in MODERN_PROTOCOL_VERSIONS
        if describes_client and (profile := cls.declared_in(ctx.method, ctx.params)):
            return profile
        info = sdk.dump_result(known.client_info) if (known := ctx.session.client_params) else None
        capabilities = sdk.dump_result(ctx.session.client_capabilities)
        return cls(ctx.protocol_version, capabilities, info, None, owner_of(get_access_token()))

    @property
    def is_modern(self) -> bool:
        return self.version in MODERN_PROTOCOL_VERSIONS

    @cached_property
    def key(self) -> tuple[object, str, str]:
        """Clients with different keys never share a process.

        Tasks does not count: it takes itself out of a client's calls, which belong with that client's other requests.
        """
        capabilities = self.capabilities_less_tasks
        return self.principal, self.version, json.dumps(capabilities, sort_keys=True) if capabilities else ""

    @property
    def capabilities_less_tasks(self) -> dict[str, Any]:
        capabilities = dict(self.capabilities)
        if isinstance(extensions := capabilities.get("extensions"), dict):
            capabilities["extensions"] = {key: item for key, item in extensions.items() if key != OFFICIAL_IDS["tasks"]}
        return capabilities

    @property
    def can_be_asked(self) -> bool:
        return not self.capabilities.keys().isdisjoint(QUESTIONS.values())

    @property
    def client_info(self) -> Mapping[str, Any]:
        return self.info or {"name": "mcp-ext", "version": importlib_metadata.version("mcp-ext")}


@dataclass(eq=False)
class Caller:
    """A session of the handshake era; or, where there are none, a single request."""

    profile: Profile
    session: ServerSession
    """Of its latest request, so that what we send passes that request's outgoing middleware."""
    log_level: str | None = None
    identity: object = field(default_factory=object)
    """Equal for the requests of one client. By default it has no others."""

    def wants_log(self, level: object) -> bool:
        if self.log_level not in LOG_LEVELS:
            return not self.profile.is_modern
        return level in LOG_LEVELS[LOG_LEVELS.index(self.log_level) :]


def identity_of(ctx: Context, profile: Profile) -> object:
    """All that tells a client without a session from others of its principal."""
    if (request := ctx.request) is None:
        return object() if ctx.request_id == HOST_CALL else repr(profile.info)
    # With no principal, a proxy in front may have checked a token. With one, a renewed token is the same client.
    names = _TELLING_HEADERS if profile.principal else (*_TELLING_HEADERS, b"authorization")
    headers = sorted(header for header in request.scope["headers"] if header[0] in names)
    return hashlib.blake2b(repr((request.client and request.client.host, profile.info, headers)).encode()).digest()
