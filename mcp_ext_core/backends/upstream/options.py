"""An upstream as the user describes it."""

import re
import shlex
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Self

import httpx2
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, StringConstraints, model_validator

from mcp_ext_core.extension.options import Duration

_SECRET_NAME = r"[\w-]*(?:key|token|secret|passw|auth|credential)[\w-]*"
_SECRET_IN_WORD = re.compile(rf"(?<=://)[^/\s]*(?=@)|(?<=\?).+|(?P<name>{_SECRET_NAME}[=:]).+", re.IGNORECASE)
_SECRET_FLAG = re.compile(rf"-{_SECRET_NAME}", re.IGNORECASE)


def is_url(target: object) -> bool:
    return isinstance(target, str) and target.lower().startswith(("http://", "https://"))


class Upstream(BaseModel):
    """A server in another process, as a target with options. Give `command` or `url`."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, hide_input_in_errors=True, arbitrary_types_allowed=True
    )

    command: list[str] | None = Field(default=None, min_length=1, repr=False)
    url: str | None = Field(default=None, repr=False)
    env: dict[str, str] = Field(default={}, repr=False)
    """Variables for the command, on top of those that it inherits."""
    cwd: Path | None = None
    headers: dict[
        Annotated[str, StringConstraints(pattern=r"^[!#$%&'*+.^_`|~0-9A-Za-z-]+$")],
        Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[\t -~]*$")],
    ] = Field(default={}, repr=False)
    auth: httpx2.Auth | None = Field(default=None, repr=False)
    max_connections: PositiveInt | None = None
    """The most processes (32 by default) or HTTP sessions (1,000) at one time."""
    idle: Duration = timedelta(minutes=5)
    answer_within: Duration = timedelta(minutes=10)
    """How long a call waits for a 2026-07-28 client to answer an older upstream's question."""

    @model_validator(mode="after")
    def _names_one_server(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give either command or url")
        try:
            is_valid = self.url is None or (is_url(self.url) and httpx2.URL(self.url).host)
        except httpx2.InvalidURL:
            is_valid = False
        if not is_valid:
            raise ValueError("the URL must look like https://host/mcp")
        return self

    def __str__(self) -> str:
        """Its name in messages, less what looks like a secret."""
        words = self.command or [self.url or ""]
        return " ".join(
            "***" if _SECRET_FLAG.fullmatch(previous) else shlex.quote(_SECRET_IN_WORD.sub(_hide, word))
            for previous, word in zip(["", *words], words, strict=False)
        )


def _hide(match: re.Match[str]) -> str:
    return f"{match['name'] or ''}***"
