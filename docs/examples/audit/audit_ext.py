"""An audit log in JSON Lines: one line before each call runs, and one for how it ended."""

import json
import os
import re
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from mcp import MCPError
from platformdirs import user_data_path
from pydantic import Field

from mcp_ext_core import CallNext, Context, Extension, intercept, principal

SECRET_NAME = (
    r"pass(word|wd|phrase|\b)|pwd|secret|token(?!s)|credential|cookie|auth(orization|\b)"
    r"|(api|access|private)[ _-]?key"
)
SECRET_TEXT = (
    r"\b(bearer|basic) [\w+/.~-]{8}|://[^/\s]*@|\beyJ[\w-]{8}|\b(sk|gh[opsu]|github_pat|xox.)[_-]|\bAKIA\w{16}"
)
LONGEST_TEXT = 1000


class Audit(Extension):
    """Records who called what, and how it ended. Results are never recorded."""

    identifier = "com.example/audit"

    path: Path = Field(default_factory=lambda: user_data_path("audit-ext") / "audit.jsonl")
    """The log. The default is audit-ext/audit.jsonl in the user's data folder."""
    redact: list[str] = Field(default_factory=list)
    """More words that mark a secret, in an argument's name or text."""

    _secret: re.Pattern[str]

    @asynccontextmanager
    async def extension_lifespan(self) -> AsyncIterator[None]:
        self._secret = re.compile("|".join([SECRET_NAME, SECRET_TEXT, *map(re.escape, self.redact)]), re.IGNORECASE)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._append(b"")  # A log that cannot be written stops the start.
        yield

    @intercept("tools/call", "resources/read", "prompts/get")
    async def record(self, ctx: Context, call_next: CallNext) -> dict[str, Any]:
        params, call = ctx.params or {}, str(uuid.uuid4())
        name = self._redacted(params["uri"]) if ctx.method == "resources/read" else params["name"][:LONGEST_TEXT]
        arguments = self._redacted(params.get("arguments"))
        # Written first, so that a call which cannot be recorded does not run.
        self._write(call, event="request", method=ctx.method, principal=principal(), name=name, arguments=arguments)
        ending: dict[str, Any] = {"event": "cancelled"}
        try:
            result = await call_next(ctx)
        except Exception as error:
            ending = {"event": "error", "code": error.code if isinstance(error, MCPError) else None}
            raise
        else:
            waits = result.get("resultType") == "input_required"
            ending = {"event": "input_required" if waits else "failed" if result.get("isError") else "ok"}
            return result
        finally:
            self._write(call, **ending)

    def _redacted(self, value: Any, label: Any = None) -> Any:
        """`label` names the value: its key, the flag before it in a list, or the `name` beside a `value`."""
        if isinstance(label, str) and self._secret.search(label[:LONGEST_TEXT]):
            return "[redacted]"
        if isinstance(value, dict):
            beside = {"value": value.get("name") or value.get("key")}
            return {key: self._redacted(item, beside.get(key, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self._redacted(item, before) for before, item in zip([None, *value], value, strict=False)]
        if isinstance(value, str) and len(value) > LONGEST_TEXT:
            return f"[{len(value)} characters]"
        return "[redacted]" if isinstance(value, str) and self._secret.search(value) else value

    def _write(self, call: str, **fields: Any) -> None:
        self._append(json.dumps({"time": datetime.now(UTC).isoformat(), "call": call, **fields}).encode() + b"\n")

    def _append(self, line: bytes) -> None:
        # Opened each time, so that the log can be rotated. Appending lets several servers share it.
        with open(self.path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as log:
            log.write(line)
