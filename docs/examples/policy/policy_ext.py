"""An allow-list and rate limits for tools."""

import time
from collections import Counter, deque
from datetime import timedelta
from fnmatch import fnmatchcase
from typing import Any

from mcp import MCPError
from pydantic import Field, PositiveInt, PrivateAttr

from mcp_ext_core import CallNext, Context, Extension, Principal, intercept, principal

NOT_ALLOWED = 403
TOO_MANY_CALLS = 429

Budget = tuple[Principal | None, str]
"""A caller, and a pattern of `limits`."""


class Policy(Extension):
    """Hides and refuses the tools that are not allowed, and limits how often the others are called."""

    identifier = "com.example/policy"

    allow: list[str] = Field(default_factory=list)
    """The tools that may be called, with * as a wildcard."""
    limits: dict[str, PositiveInt] = Field(default_factory=dict)
    """For a pattern, how many calls each caller may make within the window."""
    window: timedelta = Field(default=timedelta(minutes=1), gt=timedelta(0))
    """How long a call counts against a limit."""

    _spent: Counter[Budget] = PrivateAttr(default_factory=Counter)
    _expiries: deque[tuple[float, Budget]] = PrivateAttr(default_factory=deque)

    @intercept("tools/list")
    async def hide(self, ctx: Context, call_next: CallNext) -> dict[str, Any]:
        result = await call_next(ctx)
        return {**result, "tools": [tool for tool in result["tools"] if self._allows(tool["name"])]}

    @intercept("tools/call")
    async def guard(self, ctx: Context, call_next: CallNext) -> dict[str, Any]:
        tool = (ctx.params or {})["name"]
        if not self._allows(tool):
            raise MCPError(NOT_ALLOWED, f'This tool is not in `allow` of [extensions."{self.identifier}"]')
        self._spend([(principal(), pattern) for pattern in self.limits if fnmatchcase(tool, pattern)])
        return await call_next(ctx)

    def _allows(self, tool: str) -> bool:
        return any(fnmatchcase(tool, pattern) for pattern in self.allow)

    def _spend(self, budgets: list[Budget]) -> None:
        """Count a call against all of its budgets, or refuse it and count it against none."""
        now, seconds = time.monotonic(), self.window.total_seconds()
        while self._expiries and self._expiries[0][0] <= now:
            _, budget = self._expiries.popleft()
            self._spent[budget] -= 1
            if not self._spent[budget]:
                del self._spent[budget]
        for caller, pattern in budgets:
            if self._spent[caller, pattern] >= (limit := self.limits[pattern]):
                raise MCPError(TOO_MANY_CALLS, f"{pattern} may be called {limit} times in {seconds:g} s")
        self._spent.update(budgets)
        self._expiries.extend((now + seconds, budget) for budget in budgets)
