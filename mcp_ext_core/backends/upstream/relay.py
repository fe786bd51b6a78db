"""One request's way to an upstream: as it is, or translated for the other era or for a shared link."""

from collections.abc import Mapping
from typing import Any

from mcp import MCPError
from mcp.server import Server
from mcp_types import INVALID_PARAMS, LOG_LEVEL_META_KEY
from mcp_types.methods import INPUT_REQUIRED_METHODS, SPEC_CLIENT_METHODS

from mcp_ext_core.backends.upstream import greeting, new_upstream, old_upstream, sessions
from mcp_ext_core.backends.upstream.call import Call
from mcp_ext_core.backends.upstream.callers import Caller, Profile, identity_of
from mcp_ext_core.backends.upstream.errand import Errand
from mcp_ext_core.backends.upstream.link import Link, NotRunError
from mcp_ext_core.backends.upstream.pool import Pool
from mcp_ext_core.backends.upstream.rounds import Rounds, invalid_state
from mcp_ext_core.backends.upstream.subscriptions import resubscribe
from mcp_ext_core.dispatch.exchange import HOST_CALL
from mcp_ext_core.dispatch.faults import method_not_found
from mcp_ext_core.dispatch.results import fit_to_era
from mcp_ext_core.extension.context import Context

_ABOUT_ITS_SESSION = ("notifications/progress", "notifications/roots/list_changed")
_GUARDED = frozenset({"name", "arguments", "uri", "_meta"})


class Relay:
    def __init__(self, server: Server[Any], pool: Pool, limit: int) -> None:
        self._server = server
        self._pool = pool
        self.rounds = Rounds(pool.answer_within, limit)

    async def notification(self, ctx: Context) -> None:
        if ctx.method == "notifications/cancelled":  # Its id means nothing upstream; the call cancels itself.
            return
        group = self._errand(ctx).group
        if ctx.method in _ABOUT_ITS_SESSION and not group.is_private:
            return
        try:
            link = await self._pool.link_for(group)
        except MCPError:
            return  # A notification has no answer, and the next request meets the same refusal.
        link.finish_handshake()
        if ctx.method == "notifications/initialized":
            await resubscribe(group)
        elif link.is_modern == group.profile.is_modern:
            link.notify(ctx.method, ctx.params)
        elif ctx.method not in _ABOUT_ITS_SESSION:
            link.notify(ctx.method, link.enveloped(ctx.params) if link.is_modern else old_upstream.params_for(ctx))

    async def request(self, ctx: Context) -> dict[str, Any]:
        _refuse_lookalikes(ctx)
        errand = self._errand(ctx)
        group = errand.group
        if ctx.method == "ping" and not (group.is_private and group.links and not group.links[0].is_modern):
            return {}  # It must not keep a process alive, or start one.
        if errand.caller.profile.is_modern and self.rounds.holds((ctx.params or {}).get("requestState")):
            return await self._to_old_upstream(errand, *self.rounds.resume(ctx, errand.caller))
        try:
            return await self._send(errand)
        except NotRunError:
            return await self._send(errand)

    def _errand(self, ctx: Context) -> Errand:
        if session := sessions.session_of(ctx, self._pool):
            caller, group = session.caller, session.group
        else:
            level = (ctx.meta or {}).get(LOG_LEVEL_META_KEY)
            caller = Caller(Profile.of(ctx), ctx.session, level if isinstance(level, str) else None)
            group = self._pool.group_for(caller.profile, is_host_call=ctx.request_id == HOST_CALL)
            if not group.is_private:
                caller.identity = identity_of(ctx, caller.profile)
        if group.is_private:
            group.owner = caller
        return Errand(ctx, caller, group, session, self._pool, self.rounds)

    async def _send(self, errand: Errand) -> dict[str, Any]:
        link, is_modern = await errand.prepared_link(errand.ctx.params or {}), errand.caller.profile.is_modern
        if is_modern == link.is_modern and (link.is_modern or link.is_private):
            return await _pass_on(errand, link)
        if not is_modern and (answer := await _for_session(errand, link)) is not None:
            return answer
        return await (_to_new_upstream if link.is_modern else self._to_old_upstream)(errand, link)

    async def _to_old_upstream(self, errand: Errand, link: Link, resumed: Call | None = None) -> dict[str, Any]:
        """The client is newer than the upstream, or shares it. Either way the upstream's tasks are not for it."""
        ctx, caller = errand.ctx, errand.caller
        if ctx.method.startswith("tasks/"):
            raise method_not_found(ctx.method)
        try:
            if ctx.method == "server/discover":
                result = old_upstream.discover_result(link)
            elif ctx.method == "subscriptions/listen":
                result = await sessions.listen(ctx, errand.group, link, self._pool)
            else:
                result = await (errand.follow(link, resumed) if resumed else _call_without_task(errand, link))
        except MCPError as error:
            if not caller.profile.is_modern:
                raise
            result = old_upstream.translate_error(ctx, caller, error)
        if ctx.method == "tools/list" and not caller.profile.is_modern:
            result["tools"] = [old_upstream.callable_without_task(tool) for tool in result.get("tools", [])]
        return fit_to_era(self._server, ctx, result)


def _refuse_lookalikes(ctx: Context) -> None:
    """Go and .NET can read keys in any case, so an upstream might act on another param than the guards saw."""
    for key in ctx.params or ():
        if key not in _GUARDED and (meant := key.upper().casefold()) in _GUARDED and ctx.method in SPEC_CLIENT_METHODS:
            raise MCPError(
                INVALID_PARAMS, f"The upstream might read the param {key!r} as {meant!r}. Remove or correct it"
            )


async def _pass_on(errand: Errand, link: Link) -> dict[str, Any]:
    """Client and upstream speak the same era, so nothing is changed."""
    ctx, session = errand.ctx, errand.session
    if ctx.method == "initialize":
        return dict(link.greeting)
    if ctx.method == "subscriptions/listen" and not (link.is_private or link.is_http):
        return await _listen_to_all(errand, link)
    result = await errand.call(link, ctx.params)
    if session and ctx.params:  # Remembered for the next process, should this one end.
        if ctx.method == "logging/setLevel":
            errand.caller.log_level = link.log_level = ctx.params["level"]
        elif ctx.method in ("resources/subscribe", "resources/unsubscribe"):
            for uris in (session.watcher.uris, link.subscribed):
                (uris.add if ctx.method == "resources/subscribe" else uris.discard)(ctx.params["uri"])
    return result


async def _listen_to_all(errand: Errand, link: Link) -> dict[str, Any]:
    """One process gets the request as it is, but the call that changes something may run on any."""
    with sessions.watching(errand.ctx, errand.group, link, errand.pool) as errand.watcher:
        errand.watcher.own_link = link
        await resubscribe(errand.group)
        errand.watcher.own_link = link = await errand.prepared_link({})  # The first may have ended since.
        return await errand.call(link, errand.ctx.params)


async def _for_session(errand: Errand, link: Link) -> dict[str, Any] | None:
    """Answer what sets up an older client's session, where the link holds no such state for it."""
    match errand.ctx.method:
        case "initialize" if link.is_modern:
            return new_upstream.initialize_result(link, errand.caller)
        case "initialize":
            return link.greeting | {"capabilities": old_upstream.without_tasks(link.capabilities)}
        case "logging/setLevel":
            errand.caller.log_level = (errand.ctx.params or {})["level"]
            return {}
        case "resources/subscribe" | "resources/unsubscribe":
            return await sessions.change_subscription(errand.ctx, errand.session, link, errand.pool)
    return None


async def _to_new_upstream(errand: Errand, link: Link) -> dict[str, Any]:
    async def send(params: Mapping[str, Any]) -> dict[str, Any]:
        is_retry = "inputResponses" in params or "requestState" in params  # Others may have taken the link since.
        return await errand.call(await errand.prepared_link(params) if is_retry else link, params)

    return await new_upstream.call_in_rounds(errand.ctx, errand.caller, link, send)


async def _call_without_task(errand: Errand, link: Link) -> dict[str, Any]:
    ctx = errand.ctx
    params = old_upstream.params_for(ctx)
    if ctx.method in INPUT_REQUIRED_METHODS:
        if params and params.pop("requestState", None) is not None:
            raise invalid_state()
        if link.is_private and "roots" in errand.caller.profile.capabilities:
            await greeting.let_ask_for_roots(link)
    demands_task = False
    if params and ctx.method == "tools/call":
        params.pop("task", None)
        demands_task = old_upstream.demands_task(link.tools.get(params["name"], {}))
        params |= {"task": {}} if demands_task else {}
    return await errand.call(link, params, waits_for_task=demands_task)
