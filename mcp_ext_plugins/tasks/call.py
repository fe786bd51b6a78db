"""A tool call that can be sent round after round: on its request's own context, or from its record."""

import contextvars
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from mcp.server.auth.middleware.auth_context import auth_context_var, get_access_token
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp_types import CLIENT_CAPABILITIES_META_KEY

from mcp_ext_core import CallNext, Context, hookspec, redirect
from mcp_ext_plugins.tasks import IDENTIFIER
from mcp_ext_plugins.tasks.task import Json

Notify = Callable[[str, Mapping[str, Any] | None], Awaitable[None]]
Send = Callable[[Json, Notify], Awaitable[Json]]

_OWN_PROGRESS_TOKEN = "task"


class Call(NamedTuple):
    send: Send
    params: Json
    context: contextvars.Context
    is_over_http: bool


class Hookspecs:
    @hookspec
    def mcp_ext_task_meta(self, ctx: Context) -> Mapping[str, Any] | None:
        """Return entries for the `_meta` of a call that may be run elsewhere, where it will have no headers."""


def first_round_of(params: Json) -> Json:
    return {key: value for key, value in params.items() if key not in ("requestState", "inputResponses")}


def undeclared(ctx: Context) -> Json:
    """The params without the client's declaration of Tasks. A handle from a backend would mean nothing to us."""
    params = ctx.params or {}
    capabilities = params["_meta"][CLIENT_CAPABILITIES_META_KEY]
    extensions = dict(capabilities["extensions"])
    extensions.pop(IDENTIFIER, None)
    meta = {**params["_meta"], CLIENT_CAPABILITIES_META_KEY: {**capabilities, "extensions": extensions}}
    return {**params, "_meta": meta}


def live_call(ctx: Context, call_next: CallNext) -> Call:
    """It always asks for progress, which becomes the status message."""
    params = undeclared(ctx)
    meta: Any = {**(ctx.meta or {}), CLIENT_CAPABILITIES_META_KEY: params["_meta"][CLIENT_CAPABILITIES_META_KEY]}
    if meta.get("progress_token") is None:
        meta["progress_token"] = params["_meta"]["progressToken"] = _OWN_PROGRESS_TOKEN

    def send(params: Json, notify: Notify) -> Awaitable[Json]:
        nonlocal ctx
        ctx = redirect(ctx, notify, params=params, meta=meta)  # Lets go of the request's stream, and all that it holds.
        return call_next(ctx)

    return Call(send, params, contextvars.copy_context(), ctx.request is not None)


def to_stored(call: Call) -> Json:
    """The call from its first round, and what was verified about its caller. Nothing in it can authenticate."""
    params = call.params
    if "requestState" in params:  # No other process could open it.
        params = first_round_of(params)
    caller = None
    if token := get_access_token():
        caller = token.model_dump(mode="json", exclude={"token", "expires_at"})
        caller["claims"] = _without_secrets(caller["claims"], token.token)
    return {"params": params, "caller": caller, "is_over_http": call.is_over_http}


def from_stored(stored: Json, send: Send) -> Call:
    caller, is_over_http = stored["caller"], stored["is_over_http"]
    # FastMCP skips a tool's own authorization in a context that says that it serves stdio, as this one may.
    context = contextvars.Context() if caller or is_over_http else contextvars.copy_context()
    context.run(auth_context_var.set, AuthenticatedUser(AccessToken(token="", **caller)) if caller else None)
    return Call(send, stored["params"], context, is_over_http)


def _without_secrets(claim: Any, token: str) -> Any:
    """Some verifiers pass this token, or one for another service, along among the claims."""
    if isinstance(claim, dict):
        kept = (key for key in claim if not key.lower().endswith(("token", "secret", "password")))
        return {key: _without_secrets(claim[key], token) for key in kept}
    if isinstance(claim, list):
        return [_without_secrets(item, token) for item in claim]
    return None if isinstance(claim, str) and token in claim.split() else claim
