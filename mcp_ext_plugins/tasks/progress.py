"""Where a call's notifications go: to its client while that waits, and its progress into its task's status message."""

from collections.abc import Callable, Mapping
from typing import Any

from mcp_ext_core import Context, notify

_MAX_MESSAGE = 2000


class Progress:
    waiting: Context | None = None
    """The client's request, until that is answered."""
    message: str | None = None
    on_message: Callable[[], None] | None = None

    async def notify(self, method: str, params: Mapping[str, Any] | None) -> None:
        if method == "notifications/progress" and params:
            self.message = _describe(params)
            if self.on_message:
                self.on_message()
            if self.waiting:  # Its session knows whether the client asked for progress.
                amounts = params.get("progress", 0), params.get("total")
                await self.waiting.session.report_progress(*amounts, params.get("message"))
        elif self.waiting:
            await notify(self.waiting, method, None if params is None else dict(params))


def _describe(progress: Mapping[str, Any]) -> str:
    amounts = (progress.get("progress"), progress.get("total"))
    text = progress.get("message") or "/".join(
        f"{amount:.10g}" for amount in amounts if isinstance(amount, int | float)
    )
    return str(text)[:_MAX_MESSAGE].encode(errors="replace").decode()
