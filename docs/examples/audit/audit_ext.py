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
    r"pass(?!enger|age)|pwd|secret|(access|refresh).?tokens|token(?!s|iz)|credential|cookie|auth(?!or(?!iz))|jwt"
    r"|\b(otp|pin)\b|session.?id|(api|access|private|ssh|signing|encryption).?key"
)
SECRET_TEXT = (
    r"\b(bearer|basic) (?!(?-i:[a-z]+)\b)[\w+/.~-]{8}|://[^/\s]*@|[?&](key|sig\w*)=|\s(-u|--user) \S+:|-----BEGIN"
    r"|\b(eyJ|AIza|AKIA)[\w-]{8}|\b(sk|gh[opsu]|github_pat|glpat|xox.)[_-]"
)
LONGEST_TEXT = 1000


class Audit(Extension):
    """Records who called what, and how it ended. Results are never recorded."""

    identifier = "com.example/audit"

    path: Path = Field(default_factory=lambda: user_data_path("audit-ext") / "audit.jsonl")
    """The log. The default is audit-ext/audit.jsonl in the user's data folder."""
    redact: list[str] = Field(default_factory=list)
    """More words that mark a secret, in the name of an argument, a header or a flag."""

    _secret_name: re.Pattern[str]
    _secret_text: re.Pattern[str]

    @asynccontextmanager
    async def extension_lifespan(self) -> AsyncIterator[None]:
        names = "|".join([SECRET_NAME, *map(re.escape, self.redact)])
        self._secret_name = re.compile(names, re.IGNORECASE)
        # In a text, a name must introduce a value: that /etc/passwd was read belongs in the log.
        introduced = rf"""({names})[\w-]*["']?\s*[=:]|--[\w-]*({names})"""
        self._secret_text = re.compile(f"({introduced}|{SECRET_TEXT}).*", re.IGNORECASE | re.DOTALL)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._append(b"")  # A log that cannot be written stops the start.
        yield

    @intercept("tools/call", "resources/read", "prompts/get", stage="watch")  # Outside whatever may deny it.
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
        """`label` names the value: its key, the word before it in a list, or the `name` beside a `value`."""
        if isinstance(label, str) and self._secret_name.search(label[:LONGEST_TEXT]):
            return "[redacted]"
        if isinstance(value, dict):
            name = next((str(it)[:LONGEST_TEXT] for key, it in value.items() if key.lower() in ("name", "key")), "")
            beside = {key: f"{key} {name}" for key in value if key.lower().endswith("value")}
            return {key: self._redacted(item, beside.get(key, key)) for key, item in value.items()}
        if isinstance(value, list):
            flags = [item if isinstance(item, str) and re.fullmatch(r"[\w-]+", item) else None for item in value]
            return [self._redacted(item, flag) for flag, item in zip([None, *flags], value, strict=False)]
        if isinstance(value, str) and len(value) > LONGEST_TEXT:
            return f"[{len(value)} characters]"
        return self._secret_text.sub("[redacted]", value) if isinstance(value, str) else value

    def _write(self, call: str, **fields: Any) -> None:
        self._append(json.dumps({"time": datetime.now(UTC).isoformat(), "call": call, **fields}).encode() + b"\n")

    def _append(self, line: bytes) -> None:
        # Opened each time, so that the log can be rotated. Appending lets several servers share it.
        with open(self.path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as log:
            log.write(line)
