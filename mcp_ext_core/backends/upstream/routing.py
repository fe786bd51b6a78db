"""Whom each message from an upstream is for. What cannot be tied to one client reaches none."""

import asyncio

from mcp import MCPError, ServerSession
from mcp.shared.dispatcher import as_request_id, coerce_request_id
from mcp.shared.subscriptions import LISTEN_STREAM_METHODS, SUBSCRIPTION_ID_META_KEY
from mcp_types import (
    INTERNAL_ERROR,
    METHOD_NOT_FOUND,
    JSONRPCError,
    JSONRPCNotification,
    JSONRPCRequest,
    JSONRPCResponse,
    RequestId,
)
from mcp_types.methods import INPUT_REQUIRED_METHODS

from mcp_ext_core import sdk
from mcp_ext_core.backends.upstream.call import Aside, Call, ask_through_one_of, runs_own_code
from mcp_ext_core.backends.upstream.callers import QUESTIONS, Caller
from mcp_ext_core.backends.upstream.channel import LostAnswerError
from mcp_ext_core.backends.upstream.group import Group
from mcp_ext_core.backends.upstream.link import Link
from mcp_ext_core.backends.upstream.old_upstream import is_deliverable
from mcp_ext_core.log import logger
from mcp_ext_core.transports import wire


class Router:
    def __init__(self, link: Link, group: Group) -> None:
        self._link = link
        self._group = group
        self._asking: dict[RequestId | None, asyncio.Task[None]] = {}

    async def run(self) -> None:
        """Raises `EndedError` when the upstream has gone."""
        link = self._link
        try:
            while True:
                try:
                    message, during = await link.channel.receive()
                except LostAnswerError as error:
                    for call in link.working:  # Any of them may be the one. Released, they are cancelled upstream.
                        call.put(wire.error_reply(call.id, INTERNAL_ERROR, f"The upstream {error}"))
                    continue
                if isinstance(message, JSONRPCNotification):
                    await self._on_notification(message, during)
                elif isinstance(message, JSONRPCRequest):
                    self._on_question(message, during)
                elif waiting := link.calls.pop(answered := _id(message.id), None):
                    waiting.put(message)
                elif answered is None and isinstance(message, JSONRPCError):
                    logger.warning(
                        "The upstream reports an error, but not for which request: %s", message.error.message
                    )
                else:
                    link.abandoned.discard(answered)
        finally:
            for task in self._asking.values():
                task.cancel()

    def _calls_of_its_client(
        self, message: JSONRPCRequest | JSONRPCNotification, during: RequestId | None
    ) -> list[Call]:
        """The calls, oldest first, of the one client that a message can be for."""
        link, kind = self._link, Aside.QUESTIONS if isinstance(message, JSONRPCRequest) else Aside.NOTIFICATIONS
        if during in link.calls:
            return [link.calls[during]] if link.calls[during].caller else []
        if link.is_private:
            return [call for call in link.working if call.caller]
        if during is not None or kind & link.in_doubt:
            return []
        # The host's own requests ask nothing, but what they log may tell of another client's subscription.
        calls = [call for call in link.working if call.caller or kind is Aside.NOTIFICATIONS]
        callers = {call.caller for call in calls}
        if link.worked_for and not calls and message.method != "roots/list":  # Servers ask that as they start.
            link.sent_out_of_turn |= kind
        # Any client's lists may be answered here, but only one client's other calls are.
        return [call for call in calls if call.caller and runs_own_code(call.method)] if len(callers) == 1 else []

    async def _on_notification(self, message: JSONRPCNotification, during: RequestId | None) -> None:
        link, method, params = self._link, message.method, message.params or {}
        meta = params.get("_meta")
        if method == "notifications/tools/list_changed":
            link.tools.clear()
        if method == "notifications/cancelled":
            return self._on_cancelled(as_request_id(params.get("requestId")))
        if isinstance(meta, dict) and SUBSCRIPTION_ID_META_KEY in meta:
            if subscription := link.calls.get(_id(meta[SUBSCRIPTION_ID_META_KEY])):
                await subscription.put_notification(message, link.is_only_for)
            return None
        if method in LISTEN_STREAM_METHODS:
            return await self._group.publish(message, link)
        if method == "notifications/progress":
            call = link.by_progress_token.get(as_request_id(params.get("progressToken")))
        else:
            calls = self._calls_of_its_client(message, during)
            call = next((call for call in reversed(calls) if _wants(call.caller, link, message)), None)
        if call:
            await call.put_notification(message, link.is_only_for)
        elif (owner := self._group.owner) and is_deliverable(owner, link, message, during_call=False):
            await sdk.send_notification(owner.session, method, message.params, standalone=True)
        return None

    def _on_cancelled(self, request_id: RequestId | None) -> None:
        link = self._link
        if link.is_modern and (subscription := link.calls.get(_id(request_id))) and subscription.is_subscription:
            link.calls.pop(subscription.id).put(JSONRPCResponse(jsonrpc="2.0", id=subscription.id, result={}))
        elif asking := self._asking.get(request_id):
            asking.cancel()
        if self._group.held_questions.pop(_key(request_id), None):
            link.gave_up_on_roots = True
        link.withdraw(_key(request_id))

    def _on_question(self, question: JSONRPCRequest, during: RequestId | None) -> None:
        link, owner = self._link, self._group.owner
        if question.method == "ping" and (owner is None or owner.profile.is_modern):
            link.send(JSONRPCResponse(jsonrpc="2.0", id=question.id, result={}))
            return
        calls = self._calls_of_its_client(question, during)
        session = calls[-1].session if calls else owner and owner.session
        if not link.profile.is_modern and session:
            link.knows_roots |= question.method == "roots/list"
            self._asking[question.id] = task = asyncio.create_task(self._ask(session, question, bool(calls)))
            task.add_done_callback(lambda _: self._asking.pop(question.id, None))
        elif QUESTIONS.get(question.method) not in link.profile.capabilities:
            link.refuse(question, "The client does not support this request", METHOD_NOT_FOUND)
        elif rounds := [call for call in calls if call.method in (*INPUT_REQUIRED_METHODS, "tasks/result")]:
            link.knows_roots |= question.method == "roots/list"
            ask_through_one_of(rounds, {_key(question.id): question})
        elif link.is_private and question.method == "roots/list":
            self._group.held_questions[_key(question.id)] = question
        else:
            link.refuse(question, "This request cannot be tied to one client's call, so nobody was asked")

    async def _ask(self, session: ServerSession, question: JSONRPCRequest, during_call: bool) -> None:
        answer: JSONRPCResponse | JSONRPCError
        try:
            standalone = not (during_call and session.can_send_request)
            result = await sdk.send_request(session, question.method, question.params, standalone=standalone)
            answer = JSONRPCResponse(jsonrpc="2.0", id=question.id, result=result)
        except MCPError as error:
            answer = JSONRPCError(jsonrpc="2.0", id=question.id, error=error.error)
        except Exception:
            logger.exception("Asking the client %s failed", question.method)
            return self._link.refuse(question, "Internal server error")
        return self._link.send(answer)


def _wants(caller: Caller | None, link: Link, message: JSONRPCNotification) -> bool:
    return caller is not None and is_deliverable(caller, link, message, during_call=True)


def _id(value: object) -> RequestId | None:
    return None if (request_id := as_request_id(value)) is None else coerce_request_id(request_id)


def _key(request_id: RequestId | None) -> str:
    return f"question-{request_id!r}"
