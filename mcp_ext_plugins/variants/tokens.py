"""Cursors and request states, bound to the variant that made them.

The binding is structural, not secret: a client that forges it gains only what selecting that variant would give.
"""

from base64 import urlsafe_b64encode
from collections.abc import Iterable

from mcp import MCPError
from mcp_types import INVALID_PARAMS


def bind(variant_id: str, token: str | None) -> str:
    """A round of input that has no state gets one too, so that its answers reach no other variant."""
    tag = urlsafe_b64encode(variant_id.encode()).decode()
    return tag if token is None else f"{tag}.{token}"


def unbind_cursor(cursor: object, variant_id: str, offered: Iterable[str]) -> str:
    tag, dot, inner = str(cursor).partition(".")
    if dot and tag == bind(variant_id, None):
        return inner
    if dot and (owner := next((other for other in offered if bind(other, None) == tag), None)):
        data = {"cursorVariant": owner, "requestedVariant": variant_id}
        raise MCPError(INVALID_PARAMS, "Cursor invalid for requested variant", data)
    raise MCPError(INVALID_PARAMS, "Invalid cursor", {"activeVariant": variant_id})


def unbind_state(state: object, variant_id: str) -> str | None:
    tag, dot, inner = str(state).partition(".")
    if tag != bind(variant_id, None):
        data = {"reason": "invalid_request_state", "activeVariant": variant_id}
        raise MCPError(INVALID_PARAMS, "Invalid or expired requestState", data)
    return inner if dot else None
