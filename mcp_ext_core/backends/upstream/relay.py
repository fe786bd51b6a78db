"""One request's way to an upstream and back."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server import Server
from mcp.shared.inbound import MCP_NAME_HEADER, mcp_param_headers, x_mcp_header_map
from mcp.shared.jsonrpc_dispatcher import progress_token_from_params
from mcp.shared.subscriptions import SUBSCRIPTION_ID_META_KEY
from mcp_types.methods import INPUT_REQUIRED_METHODS, SPEC_CLIENT_METHODS

from mcp_ext_core import sdk
from mcp_ext_core.backends.upstream import greeting, new_upstream, old_upstream, sessions
from mcp_ext_core.backends.upstream.call import Call
from mcp_ext_core.backends.upstream.callers import Caller, Profile
from mcp_ext_core.backends.upstream.catalog import list_tools, note_tools
from mcp_ext_core.backends.upstream.group import Group
from mcp_ext_core.backends.upstream.link import Link, NotRunError
from mcp_ext_core.backends.upstream.pool import Pool
from mcp_ext_core.backends.upstream.rounds import Rounds, invalid_state
from mcp_ext_core.backends.upstream.sessions import Session
from mcp_ext_core.backends.upstream.subscriptions import resubscribe
from mcp_ext_core.backends.upstream.tasks import note_handles
from mcp_ext_core.dispatch.faults import method_not_found
from mcp_ext_core.dispatch.results import fit_to_era
from mcp_ext_core.extension.context import Context

_RELATED_TASK = "io.modelcontextprotocol/related-task"


class Relay:
    def __init__(self, server: Server[Any], pool: Pool, limit: int) -> None:
        self._server = server
        self._pool = pool
        self.rounds = Rounds(pool.launcher.upstream.answer_within.total_seconds(), limit, _release)

    async def notification(self, ctx: Context) -> None:
        if ctx.method == "notifications/cancelled":  # Its id means nothing upstream; the call cancels itself.
            return
        _, group, _ = self._identify(ctx)
        if ctx.method in ("notifications/progress", "notifications/roots/list_changed") and not group.is_private:
            return
        link = await self._pool.link_for(group)
        link.finish_handshake()
        if ctx.method == "notifications/initialized":
            await resubscribe(group)
        elif link.is_modern == group.profile.is_modern:
            link.notify(ctx.method, ctx.params)
        elif ctx.method not in ("notifications/progress", "notifications/roots/list_changed"):
            link.notify(ctx.method, link.enveloped(ctx.params) if link.is_modern else old_upstream.params_for(ctx))

    async def request(self, ctx: Context) -> dict[str, Any]:
        caller, group, session = self._identify(ctx)
        params = ctx.params or {}
        if ctx.method == "ping" and not (group.is_private and group.links and not group.links[0].is_modern):
            return {}  # It must not keep a process alive, or start one.
        if caller.profile.is_modern and self.rounds.holds(params.get("requestState")):
            return await self._to_old_upstream(ctx, caller, group, *self.rounds.resume(ctx, caller))
        try:
            return await self._send(ctx, caller, group, session)
        except NotRunError:
            return await self._send(ctx, caller, group, session)

    async def _send(self, ctx: Context, caller: Caller, group: Group, session: Session | None) -> dict[str, Any]:
        link = await self._prepared_link(ctx, caller, group)
        if caller.profile.is_modern == link.is_modern and (link.is_modern or link.is_private):
            return await self._pass_on(ctx, caller, group, link, session)
        if not caller.profile.is_modern and (answer := await self._for_session(ctx, caller, link, session)) is not None:
            return answer
        if link.is_modern:
            return await new_upstream.call_in_rounds(ctx, caller, link, partial(self._round, ctx, caller, group, link))
        return await self._to_old_upstream(ctx, caller, group, link)

    def _identify(self, ctx: Context) -> tuple[Caller, Group, Session | None]:
        if session := sessions.session_of(ctx, self._pool):
            caller, group = session.caller, session.group
        else:
            level = (ctx.meta or {}).get(types.LOG_LEVEL_META_KEY)
            caller = Caller(Profile.of(ctx), ctx.session, level if isinstance(level, str) else None)
            group = self._pool.group_for(caller.profile)
        if group.is_private:
            group.owner = caller
        return caller, group, session

    async def _prepared_link(self, ctx: Context, caller: Caller, group: Group) -> Link:
        """Preparing yields to other requests, which may take the link, so it is chosen again afterwards."""
        params = ctx.params or {}
        handle = params.get("taskId") or params.get("requestState")
        prepared: set[Link] = set()
        while True:
            link = await self._pool.link_for(group, alone=_wants_privacy(ctx, caller, group), handle=handle)
            if not link.channel.has_room.is_set():  # What waits here can still be cancelled, and freed.
                await link.channel.has_room.wait()
                continue
            name = params.get("name") if ctx.method == "tools/call" else None
            needs_tool = name is not None and name not in link.tools and _needs_catalog(caller, link)
            if link in prepared or not (needs_tool or sessions.needs_log_level(link, caller.log_level)):
                return link
            prepared.add(link)
            await sessions.apply_log_level(link, caller.log_level)
            if needs_tool:
                await list_tools(link)

    async def _pass_on(
        self, ctx: Context, caller: Caller, group: Group, link: Link, session: Session | None
    ) -> dict[str, Any]:
        """Client and upstream speak the same era, so nothing is changed."""
        if ctx.method == "initialize":
            return dict(link.greeting)
        result = await self._call(ctx, caller, group, link, ctx.params)
        if session and ctx.params:  # Remembered for the next process, should this one end.
            if ctx.method == "logging/setLevel":
                caller.log_level = link.log_level = ctx.params["level"]
            elif ctx.method in ("resources/subscribe", "resources/unsubscribe"):
                for uris in (session.watcher.uris, link.subscribed):
                    (uris.add if ctx.method == "resources/subscribe" else uris.discard)(ctx.params["uri"])
        return result

    async def _for_session(
        self, ctx: Context, caller: Caller, link: Link, session: Session | None
    ) -> dict[str, Any] | None:
        """Answer what sets up an older client's session, where the link holds no such state for it."""
        match ctx.method:
            case "initialize" if link.is_modern:
                return new_upstream.initialize_result(link, caller)
            case "initialize":
                return link.greeting | {"capabilities": old_upstream.without_tasks(link.capabilities)}
            case "logging/setLevel":
                caller.log_level = (ctx.params or {})["level"]
                return {}
            case "resources/subscribe" | "resources/unsubscribe":
                return await sessions.change_subscription(ctx, session, link, self._pool)
        return None

    async def _to_old_upstream(
        self, ctx: Context, caller: Caller, group: Group, link: Link, resumed: Call | None = None
    ) -> dict[str, Any]:
        """The client is newer than the upstream, or shares it. Either way the upstream's tasks are not for it."""
        if ctx.method.startswith("tasks/"):
            raise method_not_found(ctx.method)
        try:
            if ctx.method == "server/discover":
                result = old_upstream.discover_result(link)
            elif ctx.method == "subscriptions/listen":
                result = await sessions.listen(ctx, group, link, self._pool)
            elif resumed:
                result = await self._follow(ctx, caller, group, link, resumed)
            else:
                result = await self._call_without_task(ctx, caller, group, link)
        except MCPError as error:
            if not caller.profile.is_modern:
                raise
            result = old_upstream.translate_error(ctx, caller, error)
        if ctx.method == "tools/list" and not caller.profile.is_modern:
            result["tools"] = [old_upstream.callable_without_task(tool) for tool in result.get("tools", [])]
        return fit_to_era(self._server, ctx, result)

    async def _call_without_task(self, ctx: Context, caller: Caller, group: Group, link: Link) -> dict[str, Any]:
        params = old_upstream.params_for(ctx)
        if params and ctx.method in INPUT_REQUIRED_METHODS and params.pop("requestState", None) is not None:
            raise invalid_state()
        if link.is_private and ctx.method in INPUT_REQUIRED_METHODS and "roots" in caller.profile.capabilities:
            await greeting.let_ask_for_roots(link)
        demands_task = False
        if params and ctx.method == "tools/call":
            params.pop("task", None)
            demands_task = old_upstream.demands_task(link.tools.get(params["name"], {}))
            params |= {"task": {}} if demands_task else {}
        return await self._call(ctx, caller, group, link, params, waits_for_task=demands_task)

    async def _round(
        self, ctx: Context, caller: Caller, group: Group, link: Link, params: Mapping[str, Any]
    ) -> dict[str, Any]:
        if "inputResponses" in params or "requestState" in params:  # While the client answered, the link was free.
            alone = _wants_privacy(ctx, caller, group)
            link = await self._pool.link_for(group, alone=alone, handle=params.get("requestState"))
        return await self._call(ctx, caller, group, link, params)

    async def _call(
        self,
        ctx: Context,
        caller: Caller,
        group: Group,
        link: Link,
        params: Mapping[str, Any] | None,
        *,
        waits_for_task: bool = False,
    ) -> dict[str, Any]:
        link.finish_handshake()
        call = Call(ctx.method, caller, wants_privacy=_wants_privacy(ctx, caller, group))
        call.session, call.waits_for_task = ctx.session, waits_for_task
        if group.held_questions and ctx.method in INPUT_REQUIRED_METHODS:  # The call may depend on the roots.
            call.questions, group.held_questions = group.held_questions, {}
            call.put(next(iter(call.questions.values())))
            call.start_when_answered = partial(_start_late, link, call, params)
        else:
            link.start(call, params, _headers(ctx, link, params) if link.is_http and link.is_modern else {})
        return await self._follow(ctx, caller, group, link, call)

    async def _follow(self, ctx: Context, caller: Caller, group: Group, link: Link, call: Call) -> dict[str, Any]:
        """Deliver what comes for `call`, until it is answered or has to wait for the client."""
        try:
            if call.start_when_answered and not call.questions:
                await call.start_when_answered()
            while True:
                message = await call.next()
                if isinstance(message, types.JSONRPCNotification):
                    await _deliver(ctx, call, message)
                elif isinstance(message, types.JSONRPCRequest):
                    if call.questions:  # Unless the upstream has withdrawn them.
                        return self.rounds.park(ctx, caller, link, call)
                elif call.waits_for_task and call.task_id is None and (task_id := _task_id(message)):
                    call.method, call.task_id = "tasks/result", task_id
                    link.start(call, {"taskId": task_id})
                else:
                    return self._accept(ctx, group, link, call, message)
        finally:
            if not call.is_parked:
                _release(link, call)

    def _accept(
        self, ctx: Context, group: Group, link: Link, call: Call, answer: types.JSONRPCResponse | types.JSONRPCError
    ) -> dict[str, Any]:
        if call.task_id and isinstance(answer, types.JSONRPCError):
            raise MCPError.from_jsonrpc_error(answer)  # The tool has run, whatever became of the session.
        result = link.result_of(answer)
        group.crashes.failures = 0
        note_handles(link, result)
        if ctx.method == "tools/list":
            note_tools(link, result)
            self._pool.known_tools.update(link.tools)
        elif ctx.method == "tasks/result":
            link.running_tasks.discard((ctx.params or {}).get("taskId", ""))
        elif call.is_subscription:
            result = {"resultType": "complete", **_for_subscription(ctx, result)}
        elif call.task_id and isinstance(meta := result.get("_meta"), dict):
            meta.pop(_RELATED_TASK, None)
        return result


async def _start_late(link: Link, call: Call, params: Mapping[str, Any] | None) -> None:
    call.start_when_answered = None
    await greeting.catch_up(link)
    link.start(call, params)


async def _deliver(ctx: Context, call: Call, message: types.JSONRPCNotification) -> None:
    params = message.params
    if message.method == "notifications/progress":
        if (token := progress_token_from_params(ctx.params)) is None:
            return
        params = {**(params or {}), "progressToken": token}
    elif call.is_subscription:
        params = _for_subscription(ctx, params or {})
    await sdk.send_notification(ctx.session, message.method, params)


def _for_subscription(ctx: Context, fields: Mapping[str, Any]) -> dict[str, Any]:
    return {**fields, "_meta": {**(fields.get("_meta") or {}), SUBSCRIPTION_ID_META_KEY: ctx.request_id}}


def _release(link: Link, call: Call) -> None:
    if call.task_id and call.id in link.calls:  # Cancelling the wait alone would leave the task running.
        link.start(cancelling := Call("tasks/cancel"), {"taskId": call.task_id})
        del link.calls[cancelling.id]
    link.release(call)


def _task_id(answer: types.JSONRPCResponse | types.JSONRPCError) -> str | None:
    match answer:
        case types.JSONRPCResponse(result={"task": {"taskId": str(task_id)}}):
            return task_id
    return None


def _wants_privacy(ctx: Context, caller: Caller, group: Group) -> bool:
    """Questions and logs do not say which call they belong to. A newer upstream's questions do."""
    if group.is_private or (ctx.method in SPEC_CLIENT_METHODS and ctx.method not in INPUT_REQUIRED_METHODS):
        return False
    asks_unbidden = not (group.links and group.links[0].is_modern)
    return caller.log_level is not None or (asks_unbidden and caller.profile.can_be_asked)


def _needs_catalog(caller: Caller, link: Link) -> bool:
    if link.is_modern:
        return link.is_http or not caller.profile.is_modern
    return "tasks" in link.capabilities and (caller.profile.is_modern or not link.is_private)


def _headers(ctx: Context, link: Link, params: Mapping[str, Any] | None) -> dict[str, str]:
    if params and ctx.method == "tools/call":
        schema = link.tools.get(params["name"], {}).get("inputSchema")
        return mcp_param_headers(x_mcp_header_map(schema), params.get("arguments") or {})
    # Only the client knows which param an upstream's own method repeats.
    name = ctx.request and ctx.method not in SPEC_CLIENT_METHODS and ctx.request.headers.get(MCP_NAME_HEADER)
    return {MCP_NAME_HEADER: name} if name else {}
