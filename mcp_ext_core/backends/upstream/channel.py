"""What carries a link's messages: a command's pipes, or HTTP."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from mcp_types import JSONRPCMessage, RequestId


class Received(NamedTuple):
    message: JSONRPCMessage
    during: RequestId | None = None
    """The request whose response stream carried it, where the channel has such streams."""


class Channel(Protocol):
    is_spent: bool
    """Whether the upstream may have forgotten us, so that new calls need a new link."""

    @property
    def last_output(self) -> str:
        """What may explain a failure: the end of a command's stderr, or the last HTTP error."""

    def send(self, message: JSONRPCMessage, headers: Mapping[str, str]) -> None: ...

    async def writable(self) -> None:
        """Wait until the upstream has taken enough of what was sent."""

    async def receive(self) -> Received:
        """Raises `EndedError` when nothing more will come, and `LostAnswerError` when a message was dropped."""


class EndedError(Exception):
    """The message says what became of the upstream, and follows its name."""


class LostAnswerError(Exception):
    """An answer could not be read, nor could its id."""
