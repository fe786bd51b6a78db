"""A variant as its author describes it."""

import inspect
from collections.abc import Callable
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Any, Self

from mcp.server.auth.middleware.auth_context import get_access_token
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from mcp_ext_core import Principal, Upstream, principal
from mcp_ext_plugins.variants.protocol import Deprecation, Status


class Variant(BaseModel):
    """One face of the server."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, hide_input_in_errors=True, arbitrary_types_allowed=True
    )

    id: str = Field(min_length=1)
    description: str
    target: Upstream | object = Field(default=None, repr=False)
    """Whatever `Host` serves. Without one, the main target answers."""
    hints: dict[str, str] = {}
    status: Status = "stable"
    deprecation: Deprecation | None = None
    priority: int = 0
    """Among variants that match a client's hints equally well, the lowest comes first."""
    tools: list[str] | None = None
    """The only tools that it has, as names or patterns such as `get_*`."""
    hide_tools: list[str] = []
    descriptions: dict[str, str] = {}
    """Replacements for the tools' own, by tool name."""
    scopes: list[str] = []
    """Only a token with all of these sees it."""
    visible: Callable[[Principal | None], bool] | None = None
    """Whether a principal sees it. None stands for a caller with no token."""

    @model_validator(mode="before")
    @classmethod
    def _deprecation_implies_its_status(cls, fields: Any) -> Any:
        return {"status": "deprecated", **fields} if isinstance(fields, dict) and fields.get("deprecation") else fields

    @field_validator("target", mode="before")
    @classmethod
    def _table_is_an_upstream(cls, target: object) -> object:
        return Upstream(**target) if isinstance(target, dict) else target

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.deprecation and self.status != "deprecated":
            raise ValueError(f"{self.id!r} has a deprecation, but its status is {self.status!r}. Remove one of them")
        if self.deprecation and self.deprecation.removal_date:
            try:
                datetime.fromisoformat(self.deprecation.removal_date)
            except ValueError:
                raise ValueError(f"write the removal_date of {self.id!r} as YYYY-MM-DD") from None
        if inspect.iscoroutinefunction(self.visible):
            raise ValueError(f"`visible` of {self.id!r} must be a plain function, not an async one")
        return self

    def is_visible(self) -> bool:
        """To the caller of the current request."""
        return self.is_in_scope() and (self.visible is None or self.visible(principal()))

    def is_in_scope(self) -> bool:
        """Of the current request's token."""
        return not self.scopes or ((token := get_access_token()) is not None and set(self.scopes) <= set(token.scopes))

    def has_tool(self, name: str) -> bool:
        return (self.tools is None or matches(name, self.tools)) and not matches(name, self.hide_tools)


def matches(name: str, patterns: list[str]) -> bool:
    return name in patterns or any(fnmatchcase(name, pattern) for pattern in patterns)
