"""JSON-RPC messages as bytes, and the stream shape in which the SDK's dispatcher takes them."""

import math
from typing import Any, Self

import anyio
import msgspec
from mcp.shared.dispatcher import as_request_id
from mcp.shared.message import SessionMessage
from mcp_types import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    PARSE_ERROR,
    ErrorData,
    JSONRPCError,
    JSONRPCMessage,
    JSONRPCNotification,
    JSONRPCRequest,
    JSONRPCResponse,
    RequestId,
)
from pydantic import ValidationError
from pydantic_core import from_json

from mcp_ext_core import sdk
from mcp_ext_core.extension.options import explain
from mcp_ext_core.log import logger


def error_reply(request_id: RequestId | None, code: int, message: str) -> JSONRPCError:
    return JSONRPCError(jsonrpc="2.0", id=request_id, error=ErrorData(code=code, message=message))


def too_large(limit: int) -> JSONRPCError:
    return error_reply(None, INVALID_REQUEST, f"The message is over the limit of {limit} bytes (limits.message_size)")


def too_many(request_id: RequestId, limit: int) -> JSONRPCError:
    return error_reply(request_id, INVALID_REQUEST, f"{limit} requests are in flight (limits.requests_in_flight)")


class MalformedError(Exception):
    def __init__(self, reply: JSONRPCError) -> None:
        super().__init__(reply.error.message)
        self.reply = reply


def decode(data: bytes) -> JSONRPCMessage:
    try:
        _refuse_overflow(message := from_json(data, allow_inf_nan=False))
    except ValueError as error:
        raise MalformedError(error_reply(_visible_id(data), PARSE_ERROR, f"Parse error: {error}")) from None
    if not isinstance(message, dict):
        reason = "Batches are not supported" if isinstance(message, list) else "A message must be a JSON object"
        raise MalformedError(error_reply(None, INVALID_REQUEST, reason))
    try:
        return _kind(message).model_validate(message)
    except ValidationError as error:
        request_id = as_request_id(message.get("id")) if "method" in message else None
        raise MalformedError(error_reply(request_id, INVALID_REQUEST, f"Invalid request: {explain(error)}")) from None


def _refuse_overflow(message: Any) -> None:
    """The parser reads 1e999 as infinity, which would be passed on as null."""
    for value in (values := [message]):
        if (kind := type(value)) is dict:
            values += value.values()
        elif kind is list:
            values += value
        elif kind is float and math.isinf(value):
            raise ValueError("a number is too large for a 64-bit float")


def _visible_id(data: bytes) -> RequestId | None:
    """Nesting, NaN or a lone surrogate can fail a request whose id is plain to see, and whose client would wait."""
    try:
        return sdk.recover_request_id(data.decode())  # Given bytes, it would guess at UTF-16.
    except UnicodeDecodeError:
        return None


def _kind(message: dict[str, Any]) -> type[JSONRPCMessage]:
    if "method" not in message and ("error" in message or "result" in message):
        return JSONRPCError if "error" in message else JSONRPCResponse
    # Some clients write a notification's absent id as null.
    if "id" not in message or (message["id"] is None and str(message.get("method")).startswith("notifications/")):
        return JSONRPCNotification
    return JSONRPCRequest


def encode(message: JSONRPCMessage) -> bytes:
    """An answer that is not JSON becomes -32603. Any other such message raises, in the handler that sent it."""
    try:
        # pydantic decides what each value becomes, as in the SDK. msgspec writes long text three times as fast.
        return msgspec.json.encode(message.model_dump(mode="json", by_alias=True, exclude_unset=True))
    except ValueError:
        if not isinstance(message, JSONRPCResponse | JSONRPCError):
            raise
        logger.exception("The answer to request %r is not JSON", message.id)
        return encode(error_reply(message.id, INTERNAL_ERROR, "Internal server error"))


class MessageStream:
    """Both ends of a connection, for the SDK's dispatcher. Whoever made it closes it."""

    async def receive(self) -> SessionMessage:
        raise NotImplementedError

    async def send(self, item: SessionMessage, /) -> None:
        raise NotImplementedError

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage:
        try:
            return await self.receive()
        except anyio.EndOfStream:
            raise StopAsyncIteration from None

    async def aclose(self) -> None:
        pass

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        pass
