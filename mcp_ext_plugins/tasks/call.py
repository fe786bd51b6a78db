"""A tool call that can be sent round after round: on its request's own context, or from its record."""

import contextvars
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any

from mcp.server.auth.middleware.auth_context import auth_context_var, get_access_token
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp_types import CLIENT_CAPABILITIES_META_KEY

from mcp_ext_core import CallNext, Context, redirect
from mcp_ext_plugins.tasks import IDENTIFIER
from mcp_ext_plugins.tasks.progress import Progress
from mcp_ext_plugins.tasks.task import Json

_OWN_PROGRESS_TOKEN = "task"


class Call(ABC):
    params: Json
    context: contextvars.Context
    progress: Progress

    @abstractmethod
    def send(self, params: Json) -> Awaitable[Json]:
        """One round. Await it in `context`."""


class LiveCall(Call):
    """It always asks for progress, which becomes the status message."""

    def __init__(self, ctx: Context, call_next: CallNext) -> None:
        self.params = undeclared(ctx)
        self.context = contextvars.copy_context()
        self.progress = Progress()
        self._ctx = ctx
        self._call_next = call_next
        wire_meta = self.params["_meta"]
        self._meta: Any = {**(ctx.meta or {}), CLIENT_CAPABILITIES_META_KEY: wire_meta[CLIENT_CAPABILITIES_META_KEY]}
        if self._meta.get("progress_token") is None:
            self._meta["progress_token"] = wire_meta["progressToken"] = _OWN_PROGRESS_TOKEN

    def send(self, params: Json) -> Awaitable[Json]:
        # Replacing it lets go of the request's stream, and all that it holds.
        self._ctx = redirect(self._ctx, self.progress.notify, params=params, meta=self._meta)
        return self._call_next(self._ctx)

    def to_stored(self) -> Json:
        """The call from its first round, and what was verified about its caller. Nothing in it can authenticate."""
        params = self.params
        if "requestState" in params:  # No other process could open it.
            params = first_round_of(params)
        caller = None
        if token := get_access_token():
            caller = token.model_dump(mode="json", exclude={"token", "expires_at"})
            caller["claims"] = _without_secrets(caller["claims"], token.token)
        return {"params": params, "caller": caller, "is_over_http": self._ctx.request is not None}


class StoredCall(Call):
    def __init__(self, stored: Json, call_host: Callable[..., Awaitable[Json]]) -> None:
        caller = stored["caller"]
        self.params = stored["params"]
        # FastMCP skips a tool's own authorization in a context that says that it serves stdio, as this one may.
        self.context = contextvars.Context() if caller or stored["is_over_http"] else contextvars.copy_context()
        self.context.run(auth_context_var.set, AuthenticatedUser(AccessToken(token="", **caller)) if caller else None)
        self.progress = Progress()
        self._call_host = call_host

    def send(self, params: Json) -> Awaitable[Json]:
        return self._call_host("tools/call", params, self.progress.notify)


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


def _without_secrets(claim: Any, token: str) -> Any:
    """Some verifiers pass this token, or one for another service, along among the claims."""
    if isinstance(claim, dict):
        kept = (key for key in claim if not key.lower().endswith(("token", "secret", "password")))
        return {key: _without_secrets(claim[key], token) for key in kept}
    if isinstance(claim, list):
        return [_without_secrets(item, token) for item in claim]
    return None if isinstance(claim, str) and token in claim.split() else claim
