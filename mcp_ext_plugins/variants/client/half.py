"""The options, and the hooks into the SDK's client."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, ClassVar
from weakref import WeakKeyDictionary, proxy

from mcp import Client, ClientSession
from mcp.client import ClientMiddleware, MCPMessage, NotificationFilter, SendNext
from mcp.client.extension import ClientExtension
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, ConfigDict, PrivateAttr

from mcp_ext_plugins.variants.client.selector import VariantSelector
from mcp_ext_plugins.variants.client.sender import Sender
from mcp_ext_plugins.variants.protocol import IDENTIFIER, VariantHints


class VariantsClient(BaseModel, ClientExtension):
    """Sends hints and selects variants. `client.extension(VariantsClient)` is the connection's `VariantSelector`."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, defer_build=True)

    identifier: ClassVar[str] = IDENTIFIER  # type: ignore[misc]
    requires_extensions: ClassVar[Sequence[str]] = ()  # type: ignore[misc]
    requires_capabilities: ClassVar[Sequence[str]] = ()  # type: ignore[misc]

    variant: str | None = None
    """The variant for every request. By default the server chooses."""
    hints: dict[str, str | list[str]] = {}
    description: str | None = None
    """This client's needs, in prose."""
    fall_back: bool = True
    """Whether a request is repeated in the default variant when the server no longer has the selected one."""
    cache_lists: timedelta = timedelta(0)
    """How long each variant's lists are kept, unless the server announces a change first."""

    _senders: WeakKeyDictionary[ClientSession, Sender] = PrivateAttr(default_factory=WeakKeyDictionary)

    def settings(self) -> dict[str, Any]:
        hints = VariantHints(description=self.description, hints=self.hints)
        return {"variantHints": hints.to_wire()} if self.hints or self.description else {}

    def middleware_layers(self) -> Sequence[ClientMiddleware]:
        return [self._send, NotificationFilter(self._hear)]

    def bind(self, client: Client) -> VariantSelector:
        if client.cache and client.cache.default_ttl_ms and client.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            raise ValueError(
                "The cache would serve one variant's lists for another. Use cache_lists, not default_ttl_ms"
            )
        return self._sender(client.session).selector

    def _sender(self, session: ClientSession) -> Sender:
        if (sender := self._senders.get(session)) is None:
            sender = self._senders[session] = Sender(proxy(session), self.variant, self.fall_back, self.cache_lists)
        return sender

    def _hear(self, notification: MCPMessage[ClientSession]) -> MCPMessage[ClientSession]:
        if notification.method.endswith("/list_changed"):
            self._sender(notification.context).on_list_changed(notification)
        return notification

    async def _send(self, message: MCPMessage[ClientSession], call_next: SendNext) -> dict[str, Any]:
        if message.method == "initialize":  # The Go implementation reads hints from `experimental` only.
            capabilities = message.params["capabilities"]
            capabilities["experimental"] = {**capabilities.get("experimental", {}), IDENTIFIER: self.settings()}
        if message.is_notification or message.method in ("initialize", "server/discover"):
            return await call_next(message)
        return await self._sender(message.context).send(message, call_next)
