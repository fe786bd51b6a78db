"""An older upstream's questions as `input_required` rounds: the call stays parked while the client answers."""

import asyncio
import secrets
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from mcp import MCPError
from mcp_types import INVALID_PARAMS, INVALID_REQUEST, JSONRPCResponse

from mcp_ext_core.backends.upstream.call import Call
from mcp_ext_core.backends.upstream.callers import Caller
from mcp_ext_core.backends.upstream.link import Link
from mcp_ext_core.dispatch.patience import at_least, current_patience
from mcp_ext_core.extension.context import Context

_ASK_AGAIN_AFTER = 1 / 20
"""Of `answer_within`. By default that is half of the minute after which many clients give up on a call."""


class _Parked(NamedTuple):
    link: Link
    call: Call
    request: object
    expiry: asyncio.TimerHandle


class Rounds:
    def __init__(self, answer_within: float, limit: int) -> None:
        self._answer_within = answer_within
        self._limit = limit
        self._parked: dict[str, _Parked] = {}

    def park(self, ctx: Context, caller: Caller, link: Link, call: Call) -> dict[str, Any]:
        """The `requestState` is a random key, good for one retry of this request by this principal."""
        if len(self._parked) >= self._limit:
            raise MCPError(INVALID_REQUEST, f"{self._limit} calls await answers (limits.requests_in_flight)")
        state = secrets.token_urlsafe(24)
        expiry = asyncio.get_running_loop().call_later(at_least(self._answer_within), self._expire, state)
        if patience := current_patience.get():
            patience.on_end = partial(self._expire, state)
        self._parked[state] = _Parked(link, call, _identity(ctx, caller), expiry)
        call.is_parked = True
        call.stop_stalling()
        if len(call.possible_askers) > 1:
            self._watch(state)
        questions = {key: as_input_request(asked.method, asked.params) for key, asked in call.questions.items()}
        return {"resultType": "input_required", "inputRequests": questions, "requestState": state}

    def _watch(self, state: str) -> None:
        """A client may drop a round in silence, while the question in it holds up another of its calls."""

        def look() -> None:
            if (parked := self._parked.get(state)) and parked.call.questions:
                if parked.call.id in parked.link.calls:  # So the question may well be its own.
                    self._watch(state)
                else:
                    parked.link.ask_through_another(parked.call)

        asyncio.get_running_loop().call_later(self._answer_within * _ASK_AGAIN_AFTER, look)

    def holds(self, state: object) -> bool:
        return isinstance(state, str) and state in self._parked

    def resume(self, ctx: Context, caller: Caller) -> tuple[Link, Call]:
        """Hand the answers to the upstream. Questions that got none are asked again."""
        params = ctx.params or {}
        if self._parked[params["requestState"]].request != _identity(ctx, caller):
            raise invalid_state()
        link, call, _, expiry = self._parked.pop(params["requestState"])
        expiry.cancel()
        call.is_parked, call.caller = False, caller
        for key, answer in (params.get("inputResponses") or {}).items():
            if question := call.questions.pop(key, None):
                link.withdraw(key)
                link.send(JSONRPCResponse(jsonrpc="2.0", id=question.id, result=answer))
        if call.questions:
            call.put(next(iter(call.questions.values())))
        return link, call

    def close(self) -> None:
        for state in list(self._parked):
            self._expire(state)

    def _expire(self, state: str) -> None:
        if parked := self._parked.pop(state, None):
            parked.expiry.cancel()
            parked.link.release(parked.call)


def invalid_state() -> MCPError:
    return MCPError(INVALID_PARAMS, "Invalid or expired requestState", {"reason": "invalid_request_state"})


def as_input_request(method: str, params: Mapping[str, Any] | None) -> dict[str, Any]:
    """2026-07-28 has neither elicitation IDs nor tasks on the client."""
    kept = {key: value for key, value in (params or {}).items() if key not in ("elicitationId", "task")}
    return {"method": method, "params": kept}


def _identity(ctx: Context, caller: Caller) -> object:
    params = ctx.params or {}
    return caller.profile.principal, ctx.method, params.get("name"), params.get("uri"), params.get("arguments") or {}
