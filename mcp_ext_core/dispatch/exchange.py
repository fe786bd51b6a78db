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


class Exchange:
    """Notifications go to a callback. Requests to the client are refused."""

    transport = TransportContext(kind="exchange", can_send_request=False)
    can_send_request = False

    def __init__(
        self,
        request_id: RequestId | None,
        send: SendNotification,
        progress_token: ProgressToken | None = None,
        message_metadata: MessageMetadata = None,
    ) -> None:
        self.request_id = request_id
        self.progress_token = progress_token
        self.message_metadata = message_metadata
        self._send = send

    @cached_property
    def cancel_requested(self) -> anyio.Event:
        return anyio.Event()

    async def send_raw_request(
        self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None
    ) -> dict[str, Any]:
        raise NoBackChannelError(method)

    async def notify(self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None) -> None:
        await self._send(method, params)

    async def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        if (token := self.progress_token) is not None:
            await self._send("notifications/progress", sdk.progress_params(token, progress, total, message))
