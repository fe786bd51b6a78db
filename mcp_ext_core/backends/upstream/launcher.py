"""Starting and ending links."""

import asyncio
import contextvars
import ssl
from collections.abc import AsyncIterator, Collection
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import cached_property

import anyio
import httpx2
from mcp import MCPError
from mcp_types import INTERNAL_ERROR, METHOD_NOT_FOUND, UNSUPPORTED_PROTOCOL_VERSION

from mcp_ext_core.backends.upstream import greeting
from mcp_ext_core.backends.upstream.channel import Channel, EndedError
from mcp_ext_core.backends.upstream.command import open_command
from mcp_ext_core.backends.upstream.environment import environment_of
from mcp_ext_core.backends.upstream.group import Backoff, Group
from mcp_ext_core.backends.upstream.link import Link
from mcp_ext_core.backends.upstream.options import Upstream
from mcp_ext_core.backends.upstream.routing import Router
from mcp_ext_core.backends.upstream.url import open_url
from mcp_ext_core.errors import HostError, describe
from mcp_ext_core.lifespans import Held
from mcp_ext_core.log import logger
from mcp_ext_core.settings import Limits

_CLOSE_TIMEOUT = 3.0
_LONGEST_WAIT = 2.0
"""A call waits out a shorter back-off, and is refused during a longer one."""


class _NotAcceptedError(HostError):
    pass


class Launcher:
    def __init__(self, upstream: Upstream, withheld: Collection[str], limits: Limits) -> None:
        self.upstream = upstream
        self._held: dict[Link, Held[Link]] = {}
        self.is_behind_stdio = False
        self._environment = environment_of(upstream, withheld)
        self._limits = limits
        self._failures = Backoff()
        self._speaks_modern: dict[bool, bool] = {}
        """The era that worked for clients of each era, so that only the first link has to try."""
        self._closing: set[asyncio.Task[None]] = set()

    async def start(self, group: Group) -> Link:
        """Raises `HostError`, whose message holds the command and its last output."""
        for backoff in (self._failures, group.crashes):
            if backoff.remaining > _LONGEST_WAIT:
                raise HostError(f"{backoff.reason}\nIt has failed repeatedly. Try again in {backoff.remaining:.0f} s.")
            await asyncio.sleep(backoff.remaining)
        await self.wait_until_ended()  # Or the number of processes would pass its bound.
        try:
            link = await self._start_and_greet(group)
        except HostError as error:
            # One that has accepted others objects to this client, who must not shut them out.
            is_personal = isinstance(error, _NotAcceptedError) and self._speaks_modern
            (group.crashes if is_personal else self._failures).fail(str(error))
            raise
        self._failures.failures = 0
        return link

    def refusal(self, reason: str) -> MCPError:
        """Whoever is at the other end of stdio started us. Other clients are not shown the command or its output."""
        return MCPError(INTERNAL_ERROR, reason if self.is_behind_stdio else "The upstream failed; see the server's log")

    def end(self, link: Link, group: Group, reason: str = "The upstream was stopped") -> None:
        link.ended = link.ended or reason
        link.fail_calls(reason)
        if link.listening:
            link.listening.cancel()
        if link in group.links:
            group.links.remove(link)
        group.held_questions.clear()
        group.changed.set()
        if held := self._held.pop(link, None):
            self._closing.add(closing := asyncio.create_task(held.close(_CLOSE_TIMEOUT)))
            closing.add_done_callback(self._closing.discard)

    async def wait_until_ended(self) -> None:
        if self._closing:
            await asyncio.wait(self._closing)

    async def _start_and_greet(self, group: Group) -> Link:
        """Speak the client's era if the upstream can, since that needs no translation."""
        client_is_modern = group.profile.is_modern
        first = self._speaks_modern.get(client_is_modern, client_is_modern)
        link = await self._open(group)
        refusals: dict[bool, MCPError] = {}
        try:
            with anyio.fail_after(seconds := self._limits.start.total_seconds()):
                for modern in (first, not first):
                    # Some older servers exit on `server/discover`, and a refused `initialize` may have fixed the era.
                    if refusals and (link.ended or modern):
                        self.end(link, group)
                        await self.wait_until_ended()
                        link = await self._open(group)
                    try:
                        await (greeting.discover if modern else greeting.initialize)(link)
                    except MCPError as error:
                        refusals[modern] = error
                        if link.ended and not modern:
                            raise HostError(link.ended) from None
                        continue
                    self._speaks_modern[client_is_modern] = modern
                    return link
            wrong_era = refusals[False].code in (METHOD_NOT_FOUND, UNSUPPORTED_PROTOCOL_VERSION)
            raise _NotAcceptedError(self._explain(link, f"did not accept the connection: {refusals[wrong_era]}"))
        except BaseException as error:
            self.end(link, group)
            if isinstance(error, TimeoutError):
                raise HostError(self._explain(link, f"did not answer in {seconds:g} s (limits.start)")) from None
            raise

    async def _open(self, group: Group) -> Link:
        # In an empty context, so that the link keeps no credentials of the request that happened to start it.
        held = contextvars.Context().run(Held, lambda: self._linked(group))
        try:
            link: Link = await held.value()
        except BaseException:
            await held.close(_CLOSE_TIMEOUT)
            raise
        self._held[link] = held
        return link

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        """One for all sessions, since loading the certificates holds up the event loop."""
        return httpx2.create_ssl_context()

    def _channel(self) -> AbstractAsyncContextManager[Channel]:
        if self.upstream.url:
            return open_url(self.upstream, self._limits.message_size, self._tls)
        return open_command(self.upstream, self._environment, self._limits.message_size)

    @asynccontextmanager
    async def _linked(self, group: Group) -> AsyncIterator[Link]:
        async with self._channel() as channel:
            link = Link(channel, group.profile, is_private=group.is_private, is_http=bool(self.upstream.url))
            routing = asyncio.create_task(self._route(link, group))
            try:
                yield link
            except BaseException as error:
                self._lose(link, group, f"failed: {describe(error)}")
                raise
            finally:
                routing.cancel()

    async def _route(self, link: Link, group: Group) -> None:
        try:
            await Router(link, group).run()
        except EndedError as error:
            self._lose(link, group, str(error))
        except Exception as error:
            logger.exception("Reading from the upstream failed")
            self._lose(link, group, f"could not be read: {describe(error)}")

    def _lose(self, link: Link, group: Group, what_happened: str) -> None:
        if link.ended:
            return
        reason = self._explain(link, what_happened)
        if link.greeting:  # Otherwise whoever is starting it reports.
            logger.error("%s", reason)
            group.crashes.fail(reason)
            reason = self.refusal(reason).message
            for watcher in group.watchers:
                watcher.lost.set()
        self.end(link, group, reason)

    def _explain(self, link: Link, what_happened: str) -> str:
        output = link.channel.last_output
        label = "The last error" if link.is_http else "The end of its stderr"
        return f"The upstream `{self.upstream}` {what_happened.rstrip('.')}." + (
            f" {label}:\n{output}" if output else ""
        )
