"""The links that serve one client, or one kind of client, and those who watch them for changes."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any

from mcp_types import JSONRPCNotification, JSONRPCRequest

from mcp_ext_core import sdk
from mcp_ext_core.backends.upstream.callers import Caller, Profile
from mcp_ext_core.backends.upstream.link import Link
from mcp_ext_core.log import logger

LIST_CHANGES = {
    "notifications/tools/list_changed": ("tools", "toolsListChanged"),
    "notifications/prompts/list_changed": ("prompts", "promptsListChanged"),
    "notifications/resources/list_changed": ("resources", "resourcesListChanged"),
}
"""Each notification's capability, and its flag in `subscriptions/listen`."""

_FIRST_DELAY = 0.25
_LONGEST_DELAY = 30.0

Send = Callable[[str, Mapping[str, Any] | None], Awaitable[None]]


class Backoff:
    """The first restart is immediate. Each further one, with no success between, waits twice as long."""

    def __init__(self) -> None:
        self.failures = 0
        self.reason = ""
        self._not_before = 0.0

    def fail(self, reason: str) -> None:
        self.reason = reason
        if self.remaining:  # No restart was tried since the last failure: several processes have died together.
            return
        delay = min(_FIRST_DELAY * 2 ** min(self.failures - 1, 16), _LONGEST_DELAY) if self.failures else 0
        self.failures += 1
        self._not_before = time.monotonic() + delay

    @property
    def remaining(self) -> float:
        return max(0.0, self._not_before - time.monotonic()) if self.failures else 0.0


class Watcher:
    """Who wants to hear of which changes. A slow one hears of each change once, and holds up nobody."""

    def __init__(self, send: Send, methods: Collection[str], uris: Collection[str] = (), *, is_session: bool) -> None:
        """One that is no session is a `subscriptions/listen` request, and hears nothing until it is acknowledged."""
        self.is_session = is_session
        self._is_ready = is_session
        self.methods = methods
        self.uris = set(uris)
        self.own_link: Link | None = None
        """One that reports to it directly."""
        self.lost = asyncio.Event()
        """Set when an upstream dies, and changes may go unheard."""
        self._send = send
        self._pending: dict[tuple[str, str | None], JSONRPCNotification] = {}
        self._sending: asyncio.Task[None] | None = None

    def offer(self, change: JSONRPCNotification) -> None:
        uri = (change.params or {}).get("uri") if change.method not in LIST_CHANGES else None
        if change.method in self.methods or (isinstance(uri, str) and self._covers(uri)):
            self._pending[change.method, uri] = change
            if self._is_ready:
                self.start_sending()

    def _covers(self, uri: str) -> bool:
        """A server may report a change in a part of what was subscribed to."""
        return uri in self.uris or uri.startswith(tuple(f"{watched.removesuffix('/')}/" for watched in self.uris))

    def start_sending(self) -> None:
        self._is_ready = True
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_pending())

    def stop(self) -> None:
        if self._sending:
            self._sending.cancel()

    async def _send_pending(self) -> None:
        while self._pending:
            change = self._pending.pop(next(iter(self._pending)))
            try:
                await self._send(change.method, change.params)
            except Exception:
                logger.exception("Sending %s failed", change.method)


class Group:
    def __init__(self, profile: Profile, *, is_private: bool) -> None:
        self.profile = profile
        self.is_private = is_private
        self.owner: Caller | None = None
        """The one client of a private group."""
        self.links: list[Link] = []
        self.starting: set[asyncio.Task[Link]] = set()
        self.waiting: list[object] = []
        """The client of each call that waits for a link."""
        self.turn = asyncio.Lock()
        self.changed = asyncio.Event()
        self.crashes = Backoff()
        self.watchers: set[Watcher] = set()
        self.held_questions: dict[str, JSONRPCRequest] = {}
        """Asked outside any call, of an owner who can be asked only in rounds. Its next call carries them."""

    @property
    def watched_uris(self) -> set[str]:
        return {uri for watcher in self.watchers for uri in watcher.uris}

    async def publish(self, change: JSONRPCNotification, source: Link) -> None:
        if self.owner is None or self.owner.profile.is_modern:
            for watcher in self.watchers:
                if watcher.own_link is not source:
                    watcher.offer(change)
        else:
            await sdk.send_notification(self.owner.session, change.method, change.params, standalone=True)
