"""One request of a client, carried to a link and followed until it is answered."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.shared.inbound import MCP_NAME_HEADER, mcp_param_headers, x_mcp_header_map
from mcp.shared.jsonrpc_dispatcher import progress_token_from_params
from mcp_types.methods import INPUT_REQUIRED_METHODS, SPEC_CLIENT_METHODS

from mcp_ext_core import sdk
from mcp_ext_core.backends.upstream import greeting, sessions
from mcp_ext_core.backends.upstream.call import Aside, Call, runs_own_code
from mcp_ext_core.backends.upstream.callers import Caller
from mcp_ext_core.backends.upstream.catalog import list_tools, note_tools
from mcp_ext_core.backends.upstream.group import Group, Watcher
from mcp_ext_core.backends.upstream.link import Link
from mcp_ext_core.backends.upstream.pool import Pool
from mcp_ext_core.backends.upstream.rounds import Rounds
from mcp_ext_core.backends.upstream.subscriptions import with_subscription_id
from mcp_ext_core.backends.upstream.tasks import note_state, note_task
from mcp_ext_core.extension.context import Context

_RELATED_TASK = "io.modelcontextprotocol/related-task"


@dataclass(slots=True)
class Errand:
    ctx: Context
    caller: Caller
    group: Group
    session: sessions.Session | None
    pool: Pool
    rounds: Rounds
    watcher: Watcher | None = None
    """Adds what other links report to a `subscriptions/listen` stream, once that is acknowledged."""

    @property
    def _alone_for(self) -> Aside:
        """What the call needs a link to itself for. A newer upstream's questions are results, and so need none."""
        group = self.group
        if group.is_private or not runs_own_code(self.ctx.method):
            return Aside.NONE
        logs = Aside.NONE if self.caller.log_level is None else Aside.NOTIFICATIONS
        is_older = not (group.links and group.links[0].is_modern)
        return logs | Aside.QUESTIONS if is_older and self.caller.profile.can_be_asked else logs

    async def prepared_link(self, params: Mapping[str, Any]) -> Link:
        """Preparing yields to other requests, which may take the link, so it is chosen again afterwards."""
        handle, level = params.get("taskId") or params.get("requestState"), self.caller.log_level
        tool = params.get("name") if self.ctx.method == "tools/call" else None
        prepared: set[Link] = set()
        while True:
            link = await self.pool.link_for(self.group, self.caller.identity, self._alone_for, handle)
            needs_tool = tool is not None and tool not in link.tools and self._needs_catalog(link)
            if not link.channel.has_room.is_set():  # What waits here can still be cancelled, and freed.
                await link.channel.has_room.wait()
            elif link in prepared or not (needs_tool or sessions.needs_log_level(link, level)):
                link.awaited_states.pop(str(handle), None)
                return link
            else:
                prepared.add(link)
                await sessions.apply_log_level(link, level)
                if needs_tool:
                    await list_tools(link)

    def _needs_catalog(self, link: Link) -> bool:
        if link.is_modern:
            return link.is_http or not self.caller.profile.is_modern
        return "tasks" in link.capabilities and (self.caller.profile.is_modern or not link.is_private)

    async def call(
        self, link: Link, params: Mapping[str, Any] | None, *, waits_for_task: bool = False
    ) -> dict[str, Any]:
        ctx, group = self.ctx, self.group
        link.finish_handshake()
        call = Call(ctx.method, self.caller, wants_privacy=bool(self._alone_for))
        call.session, call.waits_for_task = ctx.session, waits_for_task
        if group.held_questions and ctx.method in INPUT_REQUIRED_METHODS:  # The call may depend on the roots.
            call.questions, group.held_questions = group.held_questions, {}
            call.put(next(iter(call.questions.values())))
            call.start_when_answered = partial(_start_late, link, call, params)
        else:
            link.start(call, params, self._headers(link, params) if link.is_http and link.is_modern else {})
        return await self.follow(link, call)

    def _headers(self, link: Link, params: Mapping[str, Any] | None) -> dict[str, str]:
        ctx = self.ctx
        if params and ctx.method == "tools/call":
            schema = link.tools.get(params["name"], {}).get("inputSchema")
            return mcp_param_headers(x_mcp_header_map(schema), params.get("arguments") or {})
        # Only the client knows which param an upstream's own method repeats.
        name = ctx.request and ctx.method not in SPEC_CLIENT_METHODS and ctx.request.headers.get(MCP_NAME_HEADER)
        return {MCP_NAME_HEADER: name} if name else {}

    async def follow(self, link: Link, call: Call) -> dict[str, Any]:
        """Deliver what comes for `call`, until it is answered or has to wait for the client."""
        try:
            if call.start_when_answered and not call.questions:
                await call.start_when_answered()
            while True:
                message = await call.next()
                if isinstance(message, types.JSONRPCNotification):
                    await self._deliver(call, message)
                elif isinstance(message, types.JSONRPCRequest):
                    if call.questions:  # Unless the upstream has withdrawn them.
                        return self.rounds.park(self.ctx, self.caller, link, call)
                elif call.waits_for_task and call.task_id is None and (task_id := _task_id(message)):
                    call.method, call.task_id = "tasks/result", task_id
                    link.start(call, {"taskId": task_id})
                else:
                    return self._accept(link, call, message)
        finally:
            if not call.is_parked:
                link.release(call)

    async def _deliver(self, call: Call, message: types.JSONRPCNotification) -> None:
        ctx, params = self.ctx, message.params
        if message.method == "notifications/progress":
            if (token := progress_token_from_params(ctx.params)) is None:
                return
            params = {**(params or {}), "progressToken": token}
        elif call.is_subscription:
            params = with_subscription_id(params, ctx.request_id)
        await sdk.send_notification(ctx.session, message.method, params)
        if self.watcher:
            self.watcher.start_sending()

    def _accept(self, link: Link, call: Call, answer: types.JSONRPCResponse | types.JSONRPCError) -> dict[str, Any]:
        if call.task_id and isinstance(answer, types.JSONRPCError):
            raise MCPError.from_jsonrpc_error(answer)  # The tool has run, whatever became of the session.
        ctx, result = self.ctx, link.result_of(answer)
        self.group.crashes.failures = 0
        note_task(link, result)
        note_state(link, result, self.pool.answer_within)
        if ctx.method == "tools/list":
            note_tools(link, result)
            self.pool.known_tools.update(link.tools)
        elif ctx.method == "tasks/result":
            link.running_tasks.discard((ctx.params or {}).get("taskId", ""))
        elif call.is_subscription:
            result = {"resultType": "complete", **with_subscription_id(result, ctx.request_id)}
        elif call.task_id and isinstance(meta := result.get("_meta"), dict):
            meta.pop(_RELATED_TASK, None)
        return result


async def _start_late(link: Link, call: Call, params: Mapping[str, Any] | None) -> None:
    call.start_when_answered = None
    await greeting.catch_up(link)
    link.start(call, params)


def _task_id(answer: types.JSONRPCResponse | types.JSONRPCError) -> str | None:
    match answer:
        case types.JSONRPCResponse(result={"task": {"taskId": str(task_id)}}):
            return task_id
    return None
