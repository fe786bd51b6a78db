"""One process or HTTP session: the calls in flight on it, and what we know of it."""

import asyncio
import itertools
import time
from collections.abc import Callable, Mapping
from typing import Any

from mcp import MCPError
from mcp.shared.inbound import (
    MCP_METHOD_HEADER,
    MCP_NAME_HEADER,
    MCP_PROTOCOL_VERSION_HEADER,
    NAME_BEARING_METHODS,
    encode_header_value,
)
from mcp.shared.jsonrpc_dispatcher import progress_token_from_params
from mcp_types import (
    CLIENT_CAPABILITIES_META_KEY,
    CLIENT_INFO_META_KEY,
    HEADER_MISMATCH,
    INTERNAL_ERROR,
    PROTOCOL_VERSION_META_KEY,
    JSONRPCError,
    JSONRPCMessage,
    JSONRPCNotification,
    JSONRPCRequest,
    JSONRPCResponse,
    ProgressToken,
    RequestId,
)
from mcp_types.version import LATEST_MODERN_VERSION

from mcp_ext_core.backends.upstream.call import Aside, Call, ask_through_one_of, runs_own_code
from mcp_ext_core.backends.upstream.callers import Profile
from mcp_ext_core.backends.upstream.channel import Channel, SessionGoneError
from mcp_ext_core.transports import wire

_NO_HEADERS: Mapping[str, str] = {}
_MAX_ABANDONED = 1000
SEVERAL = object()


class NotRunError(MCPError):
    """What we knew of the upstream was out of date. It has done nothing, so the request can be sent again."""


class Link:
    """It keeps its own table of calls, because the SDK's dispatcher can neither park a call nor stall its reader."""

    def __init__(self, channel: Channel, profile: Profile, *, is_private: bool, is_http: bool) -> None:
        self.channel = channel
        self.profile = profile
        self.is_private = is_private
        """Whether it serves one client only, ever."""
        self.is_http = is_http
        self.is_modern = False
        self.version: str | None = None
        self.greeting: dict[str, Any] = {}
        """The result of `initialize` or `server/discover`."""
        self.is_initialized = False
        self.knows_roots = False
        self.could_ask_for_roots = False
        self.gave_up_on_roots = False
        self.ended: str | None = None
        self.calls: dict[RequestId | None, Call] = {}
        self.unreleased: set[Call] = set()
        """Also those whose answer waits in their mailbox, and may turn out to be a task."""
        self.by_progress_token: dict[ProgressToken | None, Call] = {}
        self.wanting_privacy: set[Call] = set()
        self.abandoned: set[RequestId | None] = set()
        """Cancelled calls that may still be running, and so may be the source of a question or a log."""
        self.worked_for: object = None
        """The client whose calls it has run, or `SEVERAL`. Work may go on, unseen, long after a call's answer."""
        self.sent_out_of_turn = Aside.NONE
        """What it has sent between calls, which shows that some client's work goes on after its answer."""
        self.known_tasks: dict[str, float] = {}
        self.awaited_states: dict[str, float] = {}
        """Until when each `requestState` that it gave out may still come back."""
        self.running_tasks: set[str] = set()
        self.tools: dict[str, dict[str, Any]] = {}
        self.log_level: str | None = None
        self.subscribed: set[str] = set()
        self.subscribing: asyncio.Task[dict[str, MCPError]] | None = None
        self.listening: asyncio.Task[None] | None = None
        self.last_used = time.monotonic()
        self.on_freed: Callable[[], None] = lambda: None
        self._ids = itertools.count(1)

    @property
    def capabilities(self) -> dict[str, Any]:
        return self.greeting.get("capabilities") or {}

    @property
    def takes_calls(self) -> bool:
        return not (self.ended or self.channel.is_spent or (self.knows_roots and not self.is_private))

    @property
    def in_doubt(self) -> Aside:
        """What may come from work other than the calls in flight."""
        if self.abandoned or self.worked_for is SEVERAL:
            return Aside.ANY
        return self.sent_out_of_turn | Aside.NOTIFICATIONS if self.running_tasks else self.sent_out_of_turn

    @property
    def working(self) -> list[Call]:
        return [call for call in self.calls.values() if not call.is_subscription]

    def send(self, message: JSONRPCMessage, headers: Mapping[str, str] = _NO_HEADERS) -> None:
        if self.is_http and self.version:
            headers = {MCP_PROTOCOL_VERSION_HEADER: self.version, **self._routing_headers(message), **headers}
        self.channel.send(message, headers)

    def _routing_headers(self, message: JSONRPCMessage) -> dict[str, str]:
        if not self.is_modern or not isinstance(message, JSONRPCRequest | JSONRPCNotification):
            return {}
        name = (message.params or {}).get(NAME_BEARING_METHODS.get(message.method, "taskId"))
        named = {MCP_NAME_HEADER: encode_header_value(name)} if isinstance(name, str) else {}
        return {MCP_METHOD_HEADER: message.method, **named}

    def notify(self, method: str, params: Mapping[str, Any] | None = None) -> None:
        self.send(JSONRPCNotification(jsonrpc="2.0", method=method, **_params_field(params)))

    def finish_handshake(self) -> None:
        """Put off until the client is ready, since an upstream may ask it something at once."""
        if not self.is_initialized and not self.is_modern:
            self.is_initialized = True
            self.notify("notifications/initialized")

    def start(self, call: Call, params: Mapping[str, Any] | None, headers: Mapping[str, str] = _NO_HEADERS) -> None:
        """Send `call`. Whoever starts one must `release` it."""
        call.id = next(self._ids)
        if (token := progress_token_from_params(params)) is not None:
            assert params is not None
            if not self.is_private or token in self.by_progress_token:  # Clients choose the same tokens.
                token = f"mcp-ext-{call.id}"
                params = {**params, "_meta": {**params["_meta"], "progressToken": token}}
            call.progress_token = token
            self.by_progress_token[token] = call
        if self.ended:
            call.put(wire.error_reply(call.id, INTERNAL_ERROR, self.ended))
            return
        self.send(JSONRPCRequest(jsonrpc="2.0", id=call.id, method=call.method, **_params_field(params)), headers)
        self.calls[call.id] = call
        self.unreleased.add(call)
        if call.caller and not self.is_private and runs_own_code(call.method):
            self.worked_for = call.caller.identity if self.worked_for in (None, call.caller.identity) else SEVERAL
        if call.wants_privacy:
            self.wanting_privacy.add(call)

    def release(self, call: Call) -> None:
        """Forget `call`, and cancel it upstream if it is still running."""
        call.is_parked = True
        call.stop_stalling()
        self.by_progress_token.pop(call.progress_token, None)
        self.unreleased.discard(call)
        self.wanting_privacy.discard(call)
        if call.questions:
            self._hand_on_questions(call)
        call.possible_askers.clear()
        if self.calls.pop(call.id, None) and self.greeting:
            if call.task_id:  # Cancelling the wait alone would leave the task running.
                params = {"taskId": call.task_id}
                self.send(JSONRPCRequest(jsonrpc="2.0", id=next(self._ids), method="tasks/cancel", params=params))
            self.notify("notifications/cancelled", {"requestId": call.id})
            if not self.is_private and not call.is_subscription and len(self.abandoned) < _MAX_ABANDONED:
                self.abandoned.add(call.id)
        if call.caller:
            self.last_used = time.monotonic()
        self.on_freed()

    def _hand_on_questions(self, ended: Call) -> None:
        """They may be another call's, which must not fail because this one was cancelled."""
        if not self.ask_through_another(ended):
            for key, question in list(ended.questions.items()):
                self.withdraw(key)
                self.refuse(question, "The call that this was asked for has ended")

    def ask_through_another(self, carrier: Call) -> bool:
        """Put its questions in a round of a call that may have asked them, if one is left."""
        if others := [call for call in self.working if call in carrier.possible_askers and call is not carrier]:
            ask_through_one_of(others, carrier.questions)
        return bool(others)

    def withdraw(self, question_key: str) -> None:
        for call in self.unreleased:
            call.questions.pop(question_key, None)

    def refuse(self, question: JSONRPCRequest, reason: str, code: int = INTERNAL_ERROR) -> None:
        self.send(wire.error_reply(question.id, code, reason))

    def suits(self, client: object, alone_for: Aside) -> bool:
        """Whether a call can start here now, and neither get nor spoil what is meant for another."""
        if self.wanting_privacy:
            return False
        if not alone_for:
            return True
        return self.worked_for in (None, client) and not (alone_for & self.in_doubt or self.working)

    def is_only_for(self, call: Call) -> bool:
        """Whether nobody else would wait if it were held up for `call`."""
        return self.is_private or self.calls.keys() <= {call.id}

    def fail_calls(self, reason: str) -> None:
        while self.calls:
            request_id, call = self.calls.popitem()
            call.put(wire.error_reply(request_id, INTERNAL_ERROR, reason))

    def enveloped(self, params: Mapping[str, Any] | None) -> dict[str, Any]:
        """`params` with what each 2026-07-28 request says of its client."""
        capabilities = dict(self.profile.capabilities)
        if not self.profile.is_modern:  # It can take neither form of task from such a server.
            capabilities = self.profile.capabilities_less_tasks
            capabilities.pop("tasks", None)
        envelope = {
            PROTOCOL_VERSION_META_KEY: LATEST_MODERN_VERSION,
            CLIENT_CAPABILITIES_META_KEY: capabilities,
            CLIENT_INFO_META_KEY: self.profile.client_info,
        }
        return {**(params or {}), "_meta": {**((params or {}).get("_meta") or {}), **envelope}}

    async def request(self, method: str, params: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """A request of the host's own."""
        self.start(call := Call(method), self.enveloped(params) if self.is_modern else params)
        try:
            while not isinstance(answer := await call.next(), JSONRPCResponse | JSONRPCError):
                pass
        finally:
            self.release(call)
        return self.result_of(answer)

    def result_of(self, answer: JSONRPCResponse | JSONRPCError) -> dict[str, Any]:
        if isinstance(answer, JSONRPCResponse):
            return answer.result
        if isinstance(answer, SessionGoneError) or (
            self.is_http and self.is_modern and answer.error.code == HEADER_MISMATCH
        ):
            self.tools.clear()
            raise NotRunError.from_jsonrpc_error(answer)
        raise MCPError.from_jsonrpc_error(answer)


def _params_field(params: Mapping[str, Any] | None) -> dict[str, Any]:
    return {} if params is None else {"params": params}  # JSON-RPC forbids "params": null.
