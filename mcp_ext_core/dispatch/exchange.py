"""A `DispatchContext` for one request that no dispatcher carries."""

from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property
from typing import Any

import anyio
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import NoBackChannelError
from mcp.shared.message import MessageMetadata
from mcp.shared.transport_context import TransportContext
from mcp_types import ProgressToken, RequestId

from mcp_ext_core import sdk

SendNotification = Callable[[str, Mapping[str, Any] | None], Awaitable[None]]
SendRequest = Callable[[str, Mapping[str, Any] | None], Awaitable[dict[str, Any]]]
HOST_CALL = "mcp-ext/call"
"""The request ID of `host.call`, which may run for any client, as it does for a stored task."""


class Exchange:
    """What is sent to the client goes to callbacks. Without `ask`, requests to it are refused."""

    transport = TransportContext(kind="exchange", can_send_request=False)

    def __init__(
        self,
        request_id: RequestId | None,
        send: SendNotification,
        progress_token: ProgressToken | None = None,
        message_metadata: MessageMetadata = None,
        *,
        ask: SendRequest | None = None,
    ) -> None:
        self.request_id = request_id
        self.progress_token = progress_token
        self.message_metadata = message_metadata
        self.can_send_request = ask is not None
        self._send = send
        self._ask = ask

    @cached_property
    def cancel_requested(self) -> anyio.Event:
        return anyio.Event()

    async def send_raw_request(
        self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None
    ) -> dict[str, Any]:
        if self._ask is None:
            raise NoBackChannelError(method)
        return await self._ask(method, params)

    async def notify(self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None) -> None:
        await self._send(method, params)

    async def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        if (token := self.progress_token) is not None:
            await self._send("notifications/progress", sdk.progress_params(token, progress, total, message))
