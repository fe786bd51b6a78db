"""The client: the SDK's, with the installed client halves."""

import os
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache
from typing import Any

import mcp
from mcp.client.extension import ClientExtension
from mcp.server import Server
from mcp.shared.dispatcher import ProgressFnT
from mcp_types import Request
from pydantic import BaseModel, TypeAdapter

from mcp_ext_core import sdk
from mcp_ext_core.backends.targets import is_server, upstream_for
from mcp_ext_core.backends.upstream.command import find_program
from mcp_ext_core.backends.upstream.options import Upstream
from mcp_ext_core.backends.upstream.url import http_streams
from mcp_ext_core.dispatch.loading import construct, contained, import_entry, is_client_half
from mcp_ext_core.dispatch.roster import Roster
from mcp_ext_core.errors import first_leaf
from mcp_ext_core.host import Host
from mcp_ext_core.registry.config import Config, ConfigPath
from mcp_ext_core.registry.entry import Entry
from mcp_ext_core.registry.metadata import trusted_imports
from mcp_ext_core.registry.order import by_rank
from mcp_ext_core.registry.selection import select
from mcp_ext_core.settings import Settings


class Client(mcp.Client):
    """The SDK's client, with three more methods."""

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
    loaded = Config.load(config)
    if upstream := upstream_for(target, loaded):
        if auth := options.pop("auth", None):
            upstream = upstream.model_copy(update={"auth": auth})
        keep_open = upstream.url is not None and options.pop("keep_open_on_network_error", False)
        target = _transport(upstream, loaded, keep_open)
    elif isinstance(target, str | os.PathLike):
        target = Host(target, config=config, enable=enable, disable=disable)
    # A host in this process reports what it leaves out, and what it did not admit must not be imported.
    hosted = target.entries() if isinstance(target, Host) else []
    left_out = {entry.id for entry in hosted if entry.status not in ("enabled", "disabled")}
    halves = _client_halves(loaded, enable, disable, extensions, left_out)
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


def _transport(upstream: Upstream, config: Config, keep_open: bool) -> Any:
    if upstream.command is None:
        return http_streams(upstream, Settings.read(config).limits.message_size, keep_open=keep_open)
    environment = upstream.environment(config.variables)
    program = find_program(upstream, environment)
    return mcp.StdioServerParameters(command=program, args=upstream.command[1:], env=environment, cwd=upstream.cwd)


def _client_halves(
    config: Config, enable: Iterable[str], disable: Iterable[str], by_hand: Sequence[ClientExtension], skip: set[str]
) -> list[ClientExtension]:
    for half in by_hand:
        if not isinstance(half, ClientExtension):
            raise TypeError(f"connect() takes instances of client halves, not {half!r}")
    skip = skip | {half.identifier for half in by_hand}
    selected = select(config, enable=enable, disable=disable, client=True)
    entries = [entry for entry in selected if entry.id not in skip]
    roster = Roster(absent=(entry for entry in entries if entry.status != "enabled"))
    halves: dict[Entry, ClientExtension] = {}
    with trusted_imports():
        for entry in by_rank((entry for entry in entries if entry.status == "enabled"), config.order):
            with contained(entry, roster.absent):
                found = import_entry(entry)
                options = config.client_options(entry.id)
                if is_client_half(found):
                    halves[entry] = construct(found, entry, config.options(entry.id) | options, config)
                elif is_client_half(getattr(found, "client", None)):
                    halves[entry] = construct(found.client, entry, options, config)
    roster.report()
    return [*halves.values(), *by_hand]
