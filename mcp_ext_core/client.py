"""The client: the SDK's, with the installed client halves."""

import os
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import httpx2
import mcp
from mcp.client.extension import ClientExtension
from mcp.server import Server
from mcp.shared.dispatcher import ProgressFnT
from mcp_types import CallToolResult, Request
from pydantic import BaseModel, TypeAdapter

from mcp_ext_core import sdk
from mcp_ext_core.backends.targets import is_server, upstream_for
from mcp_ext_core.backends.upstream.environment import environment_of
from mcp_ext_core.backends.upstream.options import Upstream
from mcp_ext_core.backends.upstream.url import http_streams
from mcp_ext_core.client_halves import load_halves, with_credentials
from mcp_ext_core.client_stdio import command_streams
from mcp_ext_core.errors import first_leaf
from mcp_ext_core.host import Host
from mcp_ext_core.registry.config import Config, ConfigPath
from mcp_ext_core.registry.selection import select
from mcp_ext_core.settings import Settings

_CALLBACKS = {"elicitation": "elicitation_callback", "roots": "list_roots_callback", "sampling": "sampling_callback"}
"""The SDK's client has a capability when it is given the callback."""
_progress_callback: ContextVar[ProgressFnT | None] = ContextVar("mcp_ext_progress_callback", default=None)


class Client(mcp.Client):
    """The SDK's client, with a few more methods."""

    def descriptor(self, identifier: str) -> dict[str, Any] | None:
        """What the server advertises for an extension, or None if it does not."""
        return (self.server_capabilities.extensions or {}).get(identifier)

    def supports(self, identifier: str) -> bool:
        """Whether the server advertises an extension."""
        return self.descriptor(identifier) is not None

    async def call(
        self,
        method: str,
        params: BaseModel | Mapping[str, Any] | None = None,
        *,
        name_param: str | None = None,
        timeout: float | None = None,
        progress_callback: ProgressFnT | None = None,
    ) -> dict[str, Any]:
        """Send any request, and return its result as it came.

        Args:
            name_param: The param to repeat in the `Mcp-Name` header, for a method that demands it.
        """
        payload = sdk.dump_payload(dict(params) if isinstance(params, Mapping) else params)
        request = _request_type(name_param)(method=method, params=payload)
        result: Any = await self.session.send_request(request, _any_result(), timeout, None, progress_callback)
        return dict(result)

    async def call_tool(
        self,
        name: str,
        arguments: dict[str, Any] | None = None,
        read_timeout_seconds: float | None = None,
        progress_callback: ProgressFnT | None = None,
        **options: Any,
    ) -> CallToolResult:
        previous = _progress_callback.set(progress_callback)
        try:
            return await super().call_tool(name, arguments, read_timeout_seconds, progress_callback, **options)
        finally:
            _progress_callback.reset(previous)

    @staticmethod
    def current_progress_callback() -> ProgressFnT | None:
        """For a client half that resolves a claimed result: the `progress_callback` of that `call_tool`."""
        return _progress_callback.get()


@cache
def _request_type(name_param: str | None) -> type[Request[Any, Any]]:
    return type("AnyRequest", (Request[dict[str, Any], str],), {"name_param": name_param, "__module__": __name__})


@cache
def _any_result() -> Any:
    return TypeAdapter(dict[str, Any])


@asynccontextmanager
async def connect(
    target: Any,
    *extensions: ClientExtension,
    config: ConfigPath = None,
    enable: Iterable[str] = (),
    disable: Iterable[str] = (),
    **options: Any,
) -> AsyncIterator[Client]:
    """Connect to a server, with the client halves that are on.

    Args:
        target: A URL, a command as a list, a `Host`, a server object, or whatever else the SDK's client takes.
            `"file.py[:name]"` and `"module:name"` are served in this process, with the installed extensions.
        extensions: Client halves, each in place of any discovered one with its ID.
        options: Passed to the SDK's `Client`, such as `mode="legacy"` or `elicitation_callback`.
    """
    for half in extensions:
        if not isinstance(half, ClientExtension):
            raise TypeError(f"connect() takes instances of client halves, not {half!r}")
    loaded = Config.load(config)
    upstream = upstream_for(target, loaded)
    if not upstream and isinstance(target, str | os.PathLike):
        target = Host(target, config=config, enable=enable, disable=disable)
    # A host in this process reports what it leaves out, and what it did not admit must not be imported.
    hosted = target.entries() if isinstance(target, Host) else []
    skipped = {entry.id for entry in hosted if entry.status not in ("enabled", "disabled")}
    skipped |= {half.identifier for half in extensions}
    entries = select(loaded, enable=enable, disable=disable, client=True)
    capabilities = [name for name, callback in _CALLBACKS.items() if options.get(callback)]
    halves = load_halves([entry for entry in entries if entry.id not in skipped], loaded, extensions, capabilities)
    if upstream:
        if auth := options.pop("auth", None):
            upstream = upstream.model_copy(update={"auth": auth})
        keep_open = upstream.url is not None and options.pop("keep_open_on_network_error", False)
        target = _transport(with_credentials(upstream, halves), loaded, keep_open)
    try:
        async with AsyncExitStack() as stack:
            if isinstance(target, Host):
                target = await stack.enter_async_context(target.running())
            elif is_server(target):
                target = target if isinstance(target, Server) else sdk.low_level(target)
            client = Client(target, extensions=halves, **options)
            await stack.enter_async_context(client)
            yield client
    except BaseExceptionGroup as group:
        # The SDK's task groups wrap even the caller's own exception, which a plain `except` would then miss.
        error = first_leaf(group)
        if group.split(lambda other: other is error)[1] is not None:
            raise
        raise error from error.__cause__


async def _explain_401(response: httpx2.Response) -> None:
    """The SDK would report an internal error of the server."""
    if response.status_code == 401 and response.request.method == "POST":
        from mcp.client.oauth import AuthorizationRequiredError

        raise AuthorizationRequiredError(
            'The server answered 401. Give credentials that it accepts, in [extensions."ID".client] '
            "or as an Authorization header under [upstream]"
        )


def _transport(upstream: Upstream, config: Config, keep_open: bool) -> Any:
    limit = Settings.read(config).limits.message_size
    if upstream.command is None:
        return http_streams(upstream, limit, keep_open=keep_open, on_response=None if upstream.auth else _explain_401)
    return command_streams(upstream, environment_of(upstream, config.variables), limit)
