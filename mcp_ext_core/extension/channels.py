"""A request's way back to its client, and the connection that it came on."""

from typing import Any

from mcp.shared.jsonrpc_dispatcher import progress_token_from_params

from mcp_ext_core import sdk
from mcp_ext_core.dispatch.exchange import Exchange, SendNotification, SendRequest
from mcp_ext_core.extension.context import Context


def session_state(ctx: Context) -> dict[str, Any]:
    """A dictionary that lasts as long as the client's session; where there is none, as long as the request."""
    return sdk.connection(ctx.session).state


def redirect(ctx: Context, notify: SendNotification, ask: SendRequest | None = None, **changes: Any) -> Context:
    """A context for `call_next` that can outlive its request, because what is sent on it goes to callbacks.

    Args:
        notify: Gets the method and params of each notification. Progress needs a `progressToken` in `_meta`.
        ask: Gets each request to the client, and returns the result. Without it such requests are refused.
        changes: Other fields of the context to replace, such as `params`.
    """
    redirected = object.__new__(type(ctx))  # Every call under Tasks comes here, and `replace` takes ten times as long.
    redirected.__dict__ = ctx.__dict__ | changes
    exchange = Exchange(ctx.request_id, notify, progress_token_from_params(redirected.params), ask=ask)
    redirected.session = sdk.session_on(exchange, redirected)
    return redirected
