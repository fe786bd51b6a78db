"""Questions that an extension holds for its client, and that may therefore wait longer than usual."""

from collections.abc import Callable
from contextvars import ContextVar


class Patience:
    """Keeps the `requestState` of an `input_required` result good for `seconds`, where this host issues it.

    Such a state must stay in this process: it outlives the limit that the target set for its clients.
    """

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.on_end: Callable[[], object] | None = None
        """Set by a backend that keeps something open for the latest question."""

    def withdraw(self) -> None:
        """Questions that are asked from now on go to the client after all, so the usual limit holds."""
        self.seconds = 0

    def end(self) -> None:
        """No answer will come any more."""
        if self.on_end:
            self.on_end()


current_patience: ContextVar[Patience | None] = ContextVar("mcp_ext_patience", default=None)


def at_least(seconds: float) -> float:
    """How long a question that is asked now can be answered, if the usual limit is `seconds`."""
    return max(seconds, patience.seconds) if (patience := current_patience.get()) else seconds
