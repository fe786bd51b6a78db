"""The host: a target, the extensions that are on, and a transport."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import cached_property, partial
from typing import Any

import mcp.server

from mcp_ext_core.backends.base import Backend
from mcp_ext_core.backends.own_host import refuse_inside_a_target
from mcp_ext_core.backends.python_source import distrust_folder_of
from mcp_ext_core.backends.targets import Target, backend_for, upstream_for
from mcp_ext_core.client_halves import load_halves, with_credentials
from mcp_ext_core.dispatch.loading import load
from mcp_ext_core.dispatch.roster import Roster
from mcp_ext_core.dispatch.server import HostedServer
from mcp_ext_core.dispatch.services import HostServices
from mcp_ext_core.dispatch.startup import FirstRequest, Run
from mcp_ext_core.errors import HostError
from mcp_ext_core.extension.binding import bind
from mcp_ext_core.extension.decorators import Handles
from mcp_ext_core.lifespans import Shared, unless_stopped
from mcp_ext_core.log import log_to_stderr
from mcp_ext_core.registry.config import Config, ConfigPath
from mcp_ext_core.registry.entry import Entry
from mcp_ext_core.registry.hooks import Hooks
from mcp_ext_core.registry.ids import broken_rule
from mcp_ext_core.registry.names import as_names
from mcp_ext_core.registry.selection import select
from mcp_ext_core.settings import Settings
from mcp_ext_core.transports.descriptors import claim_stdio
from mcp_ext_core.transports.http.app import HttpApp, Site
from mcp_ext_core.transports.http.assembly import target_guard
from mcp_ext_core.transports.http.authenticator import Authenticator
from mcp_ext_core.transports.process import run_until_stopped, settle_memory
from mcp_ext_core.transports.stdio import serve_stdio, stdio_client

Serve = Callable[[HostedServer, asyncio.Event], Coroutine[Any, Any, None]]


class Host:
    """Serves a target with the installed extensions. Nothing is imported until it is first served.

    Args:
        server: An `MCPServer`, a low-level `Server`, a FastMCP server, `"file.py[:name]"`, `"module:name"`,
            a URL, a command as a list, an `Upstream`, or None for the extensions alone.
        config: The config file. The default is the one that MCP_EXT_CONFIG names, or none.
        enable: IDs to turn on, as `--with` does.
        disable: IDs to turn off, as `--without` does.
        hooks: Objects with `@hookimpl` functions.
    """

    def __init__(
        self,
        server: Target = None,
        *,
        config: ConfigPath = None,
        enable: Iterable[str] = (),
        disable: Iterable[str] = (),
        hooks: Iterable[object] = (),
    ) -> None:
        distrust_folder_of(server)
        self._target = server
        self._config = Config.load(config)
        self._settings = Settings.read(self._config)
        self._select = partial(select, self._config, enable=as_names(enable), disable=as_names(disable))
        self._discovered = self._select()
        self._by_hand: dict[str, mcp.server.Extension] = {}
        self._methods: dict[str, mcp.server.MethodBinding] = {}
        self._hooks = Hooks()
        for implementation in hooks:
            self._hooks.register(implementation)
        self._services = HostServices(self._hooks)
        self._first_request: FirstRequest | None = None
        self._shared = Shared(self._start)

    def install(self, extension: mcp.server.Extension) -> None:
        """Turn on an instance, in place of any discovered extension with its ID."""
        self._refuse_once_loaded()
        if not isinstance(extension, mcp.server.Extension):
            raise TypeError(f"install() takes an instance of an extension, such as Hello(), not {extension!r}")
        if rule := broken_rule(identifier := getattr(extension, "identifier", "")):
            raise HostError(f"{type(extension).__name__}.identifier is {identifier!r}, but {rule}.")
        if identifier in self._by_hand:
            raise HostError(f"{identifier} was already installed by hand. Install it once.")
        self._by_hand[identifier] = extension

    def add_method(self, name: str, handler: Callable[..., Any]) -> None:
        """Answer one method, as a function marked with `@method` would."""
        self._refuse_once_loaded()
        if name in self._methods:
            raise HostError(f"The method {name} was already added. Add it once.")
        self._methods[name] = bind(Handles(name), handler)

    def run(self, http: str | int | None = None, *, allow_unauthenticated: bool = False) -> None:
        """Serve stdio, or Streamable HTTP at `[HOST:]PORT`, until stopped.

        Args:
            allow_unauthenticated: Listen beyond loopback although nothing asks clients for a token.
        """
        refuse_inside_a_target()
        log_to_stderr()
        if http is None:
            claim_stdio()  # Before any import that might print.
        self._load()
        main = self._serve_stdio if http is None else partial(self._serve, self._http(http, allow_unauthenticated))
        run_until_stopped(main, self._settings.limits)

    def asgi(self) -> HttpApp:
        """An ASGI app that serves Streamable HTTP at `/mcp`, to run or to mount."""
        self._load()
        target_app = partial(self._backend.http_app, self._settings.http.allow_unauthenticated)
        authenticator = Authenticator.among(self._roster.active, target_app())

        @asynccontextmanager
        async def open_site() -> AsyncIterator[Site]:
            async with self.running() as server:
                site = Site(server, target_app(), authenticator, self._settings, "localhost")
                try:
                    yield site
                finally:
                    await site.endpoint.close()

        return HttpApp(open_site)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[HostedServer]:
        """Start the target and the extensions, once for all who overlap. Yields a low-level SDK `Server`."""
        self._load()
        async with self._shared.use() as held:
            yield await held.value()

    def entries(self) -> list[Entry]:
        """Load the extensions, and return each entry with what loading found."""
        return self._roster.entries

    @cached_property
    def _roster(self) -> Roster:
        return load(self._discovered, self._config, self._hooks, self._services, self._by_hand)

    @cached_property
    def _backend(self) -> Backend:
        return self._backend_for(self._target)

    def _backend_for(self, target: Target, *, is_routed: bool = False) -> Backend:
        config = self._config
        if (upstream := upstream_for(target, config, is_routed=is_routed)) and upstream.url:
            # A host is no client otherwise, so only the halves that were given options are loaded.
            configured = [entry for entry in self._select(client=True) if "client" in config.sections.get(entry.id, {})]
            target = with_credentials(upstream, load_halves(configured, config))
        return backend_for(target, config, self._settings.limits, is_routed=is_routed)

    def _load(self) -> None:
        self._roster.report()
        self._backend.check()

    def _refuse_once_loaded(self) -> None:
        refuse_inside_a_target()
        if "_roster" in vars(self):
            raise HostError("The extensions are already loaded. Add everything before run(), asgi() or connect().")

    def _start(self) -> AbstractAsyncContextManager[HostedServer]:
        methods = list(self._methods.values())
        run = Run(self._backend, partial(self._backend_for, is_routed=True), self._settings, self._first_request)
        return run.started(self._roster.copy(), methods, self._hooks, self._services)

    async def _serve(self, serve: Serve, stop: asyncio.Event) -> None:
        async with AsyncExitStack() as stack:
            if (held := await unless_stopped(stack.enter_async_context(self._shared.use()), stop)) is None:
                return
            held.task.add_done_callback(lambda _: stop.set())  # The target's own lifespan has crashed.
            settle_memory()
            await asyncio.create_task(serve(await held.value(), stop), context=held.context.copy())

    async def _serve_stdio(self, stop: asyncio.Event) -> None:
        async with stdio_client(limits := self._settings.limits) as client:
            self._first_request = client.first_request
            await self._serve(partial(serve_stdio, client, limits), stop)

    def _http(self, typed: str | int, allow_unauthenticated: bool) -> Serve:
        from mcp_ext_core.transports.http.listener import Address, serve_http  # stdio does without uvicorn.

        address = Address.parse(typed)
        allowed = allow_unauthenticated or self._settings.http.allow_unauthenticated
        app = self._backend.http_app(allowed)
        authenticator = Authenticator.among(self._roster.active, app)
        if not (authenticator or target_guard(app) or address.is_loopback or allowed):
            raise HostError(
                f"Anyone who can reach {address.host}:{address.port} could use this server, since it has no "
                "authentication. Listen on 127.0.0.1, add authentication, or pass --allow-unauthenticated."
            )
        loopback = address.host if address.is_loopback else None
        return lambda server, stop: serve_http(
            Site(server, app, authenticator, self._settings, loopback), address, stop
        )
