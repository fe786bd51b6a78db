"""The names and shapes that SEP-2053 puts on the wire."""

import logging
from collections.abc import Callable, Mapping
from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, OnErrorOmit, ValidationError, WrapValidator
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticUseDefault

IDENTIFIER = "io.modelcontextprotocol/server-variants"
META_KEY = "io.modelcontextprotocol/server-variant"
HEADER = "mcp-server-variant"
INVALID_VARIANT = "Invalid server variant"

logger = logging.getLogger("mcp_ext.variants")

Status = Literal["stable", "experimental", "deprecated"]
_IsoDate = Annotated[str, BeforeValidator(lambda value: value.isoformat() if isinstance(value, date) else value)]


def _or_default(value: object, validate: Callable[[object], object]) -> object:
    try:
        return validate(value)
    except ValidationError:
        raise PydanticUseDefault from None


_OR_DEFAULT = WrapValidator(_or_default)


class _Shape(BaseModel):
    model_config = ConfigDict(
        frozen=True, validate_by_name=True, alias_generator=to_camel, serialize_by_alias=True, defer_build=True
    )

    def to_wire(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)


class Deprecation(_Shape):
    """Why a variant is going away, and what to use instead."""

    message: str
    replacement: str | None = None
    removal_date: _IsoDate | None = None


class VariantInfo(_Shape):
    """A variant as a client sees it. What cannot be read is left out, so that the variant stays usable."""

    id: str
    description: Annotated[str, _OR_DEFAULT] = ""
    hints: Annotated[dict[str, OnErrorOmit[str]], _OR_DEFAULT] = {}
    status: Annotated[str, _OR_DEFAULT] = "stable"
    deprecation: Annotated[Deprecation | None, _OR_DEFAULT] = Field(default=None, alias="deprecationInfo")


class VariantHints(_Shape):
    """What a client says about itself. The values of a hint are in its order of preference."""

    description: str | None = None
    hints: dict[str, str | list[str]] = {}

    def preferences(self, key: str) -> list[str]:
        """The values for one hint, as a list however they were sent."""
        values = self.hints.get(key, [])
        return [values] if isinstance(values, str) else values

    @classmethod
    def read(cls, sent: object) -> Self:
        """Hints are advice, so whatever is malformed is left out."""
        fields = sent if isinstance(sent, Mapping) else {}
        description, hints = fields.get("description"), fields.get("hints")
        return cls(
            description=description if isinstance(description, str) else None,
            hints={
                key: values if isinstance(values, str) else [value for value in values if isinstance(value, str)]
                for key, values in (hints.items() if isinstance(hints, Mapping) else ())
                if isinstance(values, str | list)
            },
        )
