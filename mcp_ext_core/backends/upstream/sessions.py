"""What a client asks once and expects to last: its log level and its subscriptions."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from mcp import MCPError
from mcp_types import INTERNAL_ERROR

from mcp_ext_core import sdk
from mcp_ext_core.backends.upstream.callers import LOG_LEVELS, Caller, Profile
from mcp_ext_core.backends.upstream.group import LIST_CHANGES, Group, Watcher
from mcp_ext_core.backends.upstream.link import Link
from mcp_ext_core.backends.upstream.pool import Pool
from mcp_ext_core.backends.upstream.subscriptions import offered_changes, resubscribe, with_subscription_id
from mcp_ext_core.dispatch.faults import method_not_found
from mcp_ext_core.extension.context import Context


@dataclass
class Session:
    """Kept on the client's connection, so that it outlives any one link."""

    caller: Caller
    group: Group
    watcher: Watcher


def session_of(ctx: Context, pool: Pool) -> Session | None:
    """None in 2026-07-28 and over stateless HTTP."""
    connection = sdk.connection(ctx.session)
    if (session := connection.state.get(key := f"mcp_ext.upstream.{id(pool)}")) is not None:
        session.caller.session = ctx.session
        return session  # type: ignore[no-any-return]
    if not connection.has_standalone_channel or (profile := Profile.of(ctx)).is_modern:
        return None
    caller, group = Caller(profile, ctx.session), pool.group_for_session(profile)

    async def send(method: str, params: Mapping[str, Any] | None) -> None:
        await sdk.send_notification(caller.session, method, params, standalone=True)

    group.watchers.add(watcher := Watcher(send, LIST_CHANGES, is_session=True))
    connection.exit_stack.callback(pool.session_ended, group)
    connection.exit_stack.callback(_stop_watching, pool, group, watcher)
    connection.state[key] = session = Session(caller, group, watcher)
    return session


def _stop_watching(pool: Pool, group: Group, watcher: Watcher) -> None:
    watcher.stop()
    group.watchers.discard(watcher)
    if watcher.uris:
        pool.spawn(resubscribe(group))


def needs_log_level(link: Link, level: str | None) -> bool:
    """Whether an older upstream has yet to be told to log at `level`, or below."""
    if level not in LOG_LEVELS or link.is_modern or "logging" not in link.capabilities:
        return False
    return link.log_level not in LOG_LEVELS[: LOG_LEVELS.index(level) + 1]


async def apply_log_level(link: Link, level: str | None) -> None:
    if needs_log_level(link, level):
        link.finish_handshake()
        with suppress(MCPError):
            await link.request("logging/setLevel", {"level": level})
        link.log_level = level


async def change_subscription(ctx: Context, session: Session | None, link: Link, pool: Pool) -> dict[str, Any]:
    """`resources/subscribe` and `resources/unsubscribe`, where they cannot just be passed on."""
    if session is None or (link.is_modern and not (link.capabilities.get("resources") or {}).get("subscribe")):
        raise method_not_found(ctx.method)
    uri, uris = (ctx.params or {})["uri"], session.watcher.uris
    (uris.add if ctx.method == "resources/subscribe" else uris.discard)(uri)
    if refusal := (await pool.resubscribe(session.group)).get(uri):
        uris.discard(uri)
        raise refusal
    return {}


@contextmanager
def watching(ctx: Context, group: Group, link: Link, pool: Pool) -> Iterator[Watcher]:
    """For a `subscriptions/listen` request, as far as the upstream offers what it wants."""
    wanted = (ctx.params or {})["notifications"]
    methods = [method for method in offered_changes(link) if wanted.get(LIST_CHANGES[method][1])]
    can_subscribe = (link.capabilities.get("resources") or {}).get("subscribe")
    uris = (can_subscribe and wanted.get("resourceSubscriptions")) or ()
    group.watchers.add(watcher := Watcher(partial(_tell_listener, ctx), methods, uris, is_session=False))
    try:
        yield watcher
    finally:
        _stop_watching(pool, group, watcher)


async def _tell_listener(ctx: Context, method: str, params: Mapping[str, Any] | None) -> None:
    await sdk.send_notification(ctx.session, method, with_subscription_id(params, ctx.request_id))


async def listen(ctx: Context, group: Group, link: Link, pool: Pool) -> dict[str, Any]:
    """`subscriptions/listen`, for an upstream that sends its changes unasked."""
    link.finish_handshake()
    with watching(ctx, group, link, pool) as watcher:
        watcher.uris -= (await pool.resubscribe(group)).keys()
        honoured: dict[str, Any] = {LIST_CHANGES[method][1]: True for method in watcher.methods}
        honoured |= {"resourceSubscriptions": sorted(watcher.uris)} if watcher.uris else {}
        await _tell_listener(ctx, "notifications/subscriptions/acknowledged", {"notifications": honoured})
        watcher.start_sending()
        await watcher.lost.wait()
    raise MCPError(INTERNAL_ERROR, "The upstream has stopped. Listen again, and fetch what may have changed")
