"""What carries a link's messages: a command's pipes, or HTTP."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple, Protocol

from mcp_types import JSONRPCError, JSONRPCMessage, RequestId


class Received(NamedTuple):
    message: JSONRPCMessage
    during: RequestId | None = None
    """The request whose response stream carried it, where the channel has such streams."""


class SessionGoneError(JSONRPCError):
    """The answer to a request that was turned away unread, since the upstream has forgotten our session."""


class Channel(Protocol):
    is_spent: bool
    """Whether the upstream has forgotten us, so that new calls need a new link."""
    has_room: asyncio.Event
    """Set while the upstream has taken enough of what was sent."""

    @property
    def last_output(self) -> str:
        """What may explain a failure: the end of a command's stderr, or the last HTTP error."""

    def send(self, message: JSONRPCMessage, headers: Mapping[str, str]) -> None: ...

    async def receive(self) -> Received:
        """Raises `EndedError` when nothing more will come, and `LostAnswerError` when a message was dropped."""


class EndedError(Exception):
    """The message says what became of the upstream, and follows its name."""


class LostAnswerError(Exception):
    """An answer could not be read, nor could its id."""
