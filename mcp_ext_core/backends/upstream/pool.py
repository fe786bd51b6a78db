"""Which link a call runs on.

A session has a link of its own while there is room. Other clients share links with those of the same principal and
capabilities. But a call that can be asked something, or wants logs, waits for a link that has worked for no other
client, and on which it is alone.
"""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from mcp import MCPError
from mcp_types import INTERNAL_ERROR

from mcp_ext_core.backends.upstream.call import Aside
from mcp_ext_core.backends.upstream.callers import Profile
from mcp_ext_core.backends.upstream.group import Group
from mcp_ext_core.backends.upstream.launcher import Launcher
from mcp_ext_core.backends.upstream.link import SEVERAL, Link, NotRunError
from mcp_ext_core.backends.upstream.subscriptions import resubscribe
from mcp_ext_core.backends.upstream.tasks import forget_finished_tasks
from mcp_ext_core.errors import HostError
from mcp_ext_core.log import logger

_PROCESSES, _HTTP_SESSIONS = 32, 1000
_START_ANOTHER_AFTER = 0.1
_SHARE_AFTER = 1.0
_REPLACE_WITHIN = 5.0
"""At the limit, links are replaced for those who wait. A queue that is longer than this will not clear that way."""
_STARTS_AT_ONCE = 4


class Pool:
    def __init__(self, launcher: Launcher) -> None:
        upstream = launcher.upstream
        self.launcher = launcher
        self.known_tools: dict[str, dict[str, Any]] = {}
        """Each tool as it was last listed, to whichever client."""
        self._limit = upstream.max_connections or (_HTTP_SESSIONS if upstream.url else _PROCESSES)
        self._idle = upstream.idle.total_seconds()
        self.answer_within = upstream.answer_within.total_seconds()
        self._by_key: dict[object, Group] = {}
        self._groups: set[Group] = set()
        """Those with links."""
        self._background: set[asyncio.Task[Any]] = set()

    def group_for(self, profile: Profile, *, is_host_call: bool = False) -> Group:
        """Behind stdio all requests are one client's, so its groups are private. The host's own may be anyone's."""
        is_private = self.launcher.is_behind_stdio and not is_host_call
        if (group := self._by_key.get(key := (profile.key, is_private))) is None:
            group = self._by_key[key] = Group(profile, is_private=is_private)
        return group

    def group_for_session(self, profile: Profile) -> Group:
        """Sessions may take three quarters of the links. The rest are kept for sharing."""
        taken = sum(len(group.links) + len(group.starting) for group in self._groups if group.is_private)
        if self.launcher.is_behind_stdio or taken >= max(1, self._limit * 3 // 4):
            return self.group_for(profile)
        return Group(profile, is_private=True)

    def session_ended(self, group: Group) -> None:
        if group.is_private and not self.launcher.is_behind_stdio:
            group.owner = None
            for link in list(group.links):
                if not link.running_tasks:
                    self.launcher.end(link, group)

    def _is_for_stdio(self, group: Group) -> bool:
        return group.is_private and self.launcher.is_behind_stdio

    async def link_for(
        self, group: Group, client: object = None, alone_for: Aside = Aside.NONE, handle: object = None
    ) -> Link:
        """Start a call on it before yielding to the event loop. `handle` is a task ID or a request state."""
        if isinstance(handle, str):
            for link in group.links:
                if handle in link.awaited_states or handle in link.known_tasks or handle in link.running_tasks:
                    return link
        if (free := _free_link(group, client, alone_for)) and not (alone_for and _is_awaited(free, group)):
            return free
        since = time.monotonic()
        group.waiting.append(client)
        try:
            async with group.turn:
                return await self._wait_for_link(group, client, alone_for, since)
        except HostError as error:
            logger.error("%s", error)
            raise self.launcher.refusal(str(error)) from None
        finally:
            group.waiting.remove(client)

    async def start(self, group: Group) -> Link:
        """Start a link, whether or not the group has one. Raises `HostError`."""
        return await self._start_in_background(group)

    async def _wait_for_link(self, group: Group, client: object, alone_for: Aside, since: float) -> Link:
        while not (link := _free_link(group, client, alone_for)):
            usable = [link for link in group.links if link.takes_calls]
            waited = time.monotonic() - since
            wanted = min(len(group.waiting), _STARTS_AT_ONCE) * (waited > _START_ANOTHER_AFTER) if usable else 1
            may_replace = not usable or waited < _REPLACE_WITHIN
            if len(group.starting) < wanted and (
                self._has_room or (may_replace and self._make_room(group, is_urgent=not usable))
            ):
                self._start_in_background(group)
            elif not group.starting and not usable:
                raise MCPError(
                    INTERNAL_ERROR, f"All {self._limit} connections to the upstream are busy (upstream.max_connections)"
                )
            elif not group.starting and waited > _SHARE_AFTER:
                # Its questions and logs now reach nobody, so all who share spoil the same link.
                return min(usable, key=lambda link: (link.worked_for is not SEVERAL, len(link.calls)))
            starting = set(group.starting)
            group.changed.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(group.changed.wait(), _START_ANOTHER_AFTER if usable else None)
            for task in starting:
                if task.done() and (error := task.exception()) and not _free_link(group, client, alone_for):
                    raise error
        return link

    @property
    def _has_room(self) -> bool:
        return sum(len(group.links) + len(group.starting) for group in self._groups) < self._limit

    def _make_room(self, needy: Group, *, is_urgent: bool) -> bool:
        """End the link that was unused for longest. Only a client with none takes what another group relies on."""
        spare = [
            (group, link)
            for group in self._groups
            for link in group.links
            if self._is_unused(link, group) and (is_urgent or group is needy or not _is_relied_on(link, group))
            if self._is_for_stdio(needy) or not self._is_for_stdio(group)
        ]
        if spare:
            group, link = min(spare, key=lambda pair: pair[1].last_used)
            self.launcher.end(link, group)
        return bool(spare)

    def _is_unused(self, link: Link, group: Group) -> bool:
        """All links of a group hold its subscriptions, and the first stays for them."""
        has_calls = any(call.caller or not call.is_subscription for call in link.unreleased)
        awaits_answer = any(time.monotonic() < deadline for deadline in link.awaited_states.values())
        return not (has_calls or awaits_answer or link.running_tasks or (link.subscribed and link is group.links[0]))

    def _start_in_background(self, group: Group) -> asyncio.Task[Link]:
        def settle(task: asyncio.Task[Link]) -> None:
            group.starting.discard(task)
            group.changed.set()

        self._groups.add(group)
        group.starting.add(task := self.spawn(self._start(group)))
        task.add_done_callback(settle)
        return task

    async def _start(self, group: Group) -> Link:
        link = await self.launcher.start(group)
        link.on_freed = partial(self._freed, link, group)
        group.links.append(link)
        await resubscribe(group, link)
        return link

    def _freed(self, link: Link, group: Group) -> None:
        if not link.takes_calls and not link.ended and not link.working:
            if link.channel.is_spent:
                group.crashes.fail(f"The upstream `{self.launcher.upstream}` has forgotten its session.")
            self.launcher.end(link, group)
            if link.subscribed and link.knows_roots:
                self.spawn(self.resubscribe(group))
        if group.waiting:
            group.changed.set()

    async def resubscribe(self, group: Group) -> dict[str, MCPError]:
        await self.link_for(group)
        refused = await resubscribe(group)
        if any(isinstance(error, NotRunError) for error in refused.values()):
            await self.link_for(group)
            return await resubscribe(group)
        return refused

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        def settle(task: asyncio.Task[Any]) -> None:
            self._background.discard(task)
            if not task.cancelled() and (error := task.exception()) and not isinstance(error, HostError | MCPError):
                logger.error("Work for the upstream failed", exc_info=error)

        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(settle)
        return task

    async def end_idle_links(self) -> None:
        while True:
            await asyncio.sleep(self._idle / 4)
            for group in [group for group in self._groups if not self._is_for_stdio(group)]:
                for link in list(group.links):
                    is_watched = link is group.links[0] and any(not watcher.is_session for watcher in group.watchers)
                    if time.monotonic() - link.last_used < self._idle or link.working or is_watched:
                        continue
                    if link.running_tasks:
                        self.spawn(forget_finished_tasks(link, self._idle))
                    elif self._is_unused(link, group):
                        self.launcher.end(link, group)
            self._groups = {group for group in self._groups if group.links or group.starting or group.waiting}
            self._by_key = {
                key: group for key, group in self._by_key.items() if group in self._groups or group.watchers
            }

    async def close(self) -> None:
        if background := [task for task in self._background if task.cancel()]:
            await asyncio.wait(background)
        for group in self._groups:
            for link in list(group.links):
                self.launcher.end(link, group)
        await self.launcher.wait_until_ended()


def _free_link(group: Group, client: object, alone_for: Aside) -> Link | None:
    """A client comes back to the link that has worked for it, which may hold its state, unless that may be stuck."""
    suitable = []
    for link in group.links:
        if link.takes_calls:
            if group.is_private or (link.is_http and link.is_modern):  # There, each call has its own stream.
                return link
            if link.suits(client, alone_for):
                suitable.append(link)
    return min(suitable, key=lambda link: (bool(link.abandoned), link.worked_for != client), default=None)


def _is_relied_on(link: Link, group: Group) -> bool:
    return link is group.links[0] and bool(group.watchers or link.worked_for)


def _is_awaited(link: Link, group: Group) -> bool:
    """Whether a call in the queue could run alone on it."""
    return bool(group.waiting) if link.worked_for is None else link.worked_for in group.waiting
