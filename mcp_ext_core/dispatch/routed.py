"""A backend beside the target, to which an extension routes requests."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from mcp import MCPError
from mcp.shared.inbound import validate_mcp_param_headers
from mcp_types import CLIENT_CAPABILITIES_META_KEY, CLIENT_INFO_META_KEY, INVALID_PARAMS, PROTOCOL_VERSION_META_KEY
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from mcp_ext_core import sdk
from mcp_ext_core.dispatch.faults import internal_error
from mcp_ext_core.dispatch.paging import pages
from mcp_ext_core.dispatch.results import Finished
from mcp_ext_core.dispatch.server import HostedServer, call_middleware
from mcp_ext_core.extension.context import Context

_ENVELOPE = (PROTOCOL_VERSION_META_KEY, CLIENT_INFO_META_KEY, CLIENT_CAPABILITIES_META_KEY)


class RoutedBackend:
    """What `self.host.open_backend` returns. It serves the extensions' tools and resources too."""

    def __init__(self, server: HostedServer) -> None:
        self._server = server
        self._target = server.backend.server
        self._middleware: list[Any] = []
        self._call = self._handle = (
            server.backend.relay if server.backend.relays else sdk.handling(server, self._target)
        )
        self.is_remote = server.backend.relays
        """Whether it is a command or a URL."""

    def capabilities(self, protocol_version: str) -> dict[str, Any]:
        """What it advertises to a client of that version. Nothing, while an upstream has never been reached."""
        return self._server.backend.capabilities_for(protocol_version)

    async def answer(self, ctx: Context) -> dict[str, Any]:
        """Hand over a request or notification, on the caller's own connection and with its own credentials."""
        if ctx.request_id is None:
            return await sdk.run_with_context(self._server, self._server.state, ctx)
        if ctx.request is not None and ctx.method == "tools/call" and ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
            await self._check_headers(ctx, ctx.params or {}, ctx.request.headers)
        if self._middleware != self._target.middleware:  # It may gain some while it runs.
            self._compose()
        try:
            result = await self._call(sdk.with_state(ctx, self._server.state))
        except ValidationError:  # On its way out through an interceptor, it would count as that one's fault.
            raise MCPError(INVALID_PARAMS, "Invalid request parameters", "") from None
        except Exception:
            raise
        except BaseException as error:
            raise internal_error(f"A request for {ctx.method}", error) from None
        return Finished(result if isinstance(result, dict) else sdk.dump_result(result))

    async def ask(self, ctx: Context, method: str, params: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Send a message of the extension's own, as the client of `ctx`. The extensions' guards do not see it."""
        meta: Any = {key: value for key, value in (ctx.meta or {}).items() if key in _ENVELOPE}
        request_id = None if method.startswith("notifications/") else ctx.request_id or "mcp-ext"
        params = {**(params or {}), **({"_meta": meta} if meta else {})}
        return await self.answer(replace(ctx, method=method, params=params, meta=meta or None, request_id=request_id))

    def _compose(self) -> None:
        self._middleware, self._call = list(self._target.middleware), self._handle
        for middleware in reversed(self._middleware):
            if type(middleware) is not sdk.OpenTelemetryMiddleware:  # The request already has its span.
                self._call = partial(call_middleware, middleware, self._call)

    async def _check_headers(self, ctx: Context, params: Mapping[str, Any], headers: Mapping[str, str]) -> None:
        """The transport knows only the target's tools."""
        lookup = self._server.get_tool_input_schema
        schema = lookup(params["name"]) if lookup else await self._listed_schema(ctx, params["name"])
        if schema and (wrong := validate_mcp_param_headers(schema, params.get("arguments") or {}, headers)):
            raise MCPError(wrong.code, wrong.message)

    async def _listed_schema(self, ctx: Context, name: str) -> Mapping[str, Any] | None:
        with suppress(MCPError):  # The call itself will meet, and report, whatever is wrong.
            async for page in pages(partial(self.ask, ctx, "tools/list")):
                if schema := next((tool["inputSchema"] for tool in page["tools"] if tool["name"] == name), None):
                    return dict(schema)
        return None


class TargetAlone(HostedServer):
    """The target as a routed backend: with what the extensions add to it, but without their interceptors."""

    def follow(self, hosted: HostedServer) -> None:
        self.state, self._requests = hosted.state, hosted._requests
        self.get_tool_input_schema = hosted.get_tool_input_schema
        self._link()
