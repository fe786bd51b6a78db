"""A view: an HTML file, and what a client's sandbox is asked to allow it."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from mcp.server.apps import APP_MIME_TYPE
from mcp.server.mcpserver.resources import TextResource
from pydantic import AfterValidator, AliasGenerator, BaseModel, ConfigDict, PrivateAttr, model_validator
from pydantic.alias_generators import to_camel

from mcp_ext_plugins._files import read_text

Permission = Literal["camera", "microphone", "geolocation", "clipboard_write"]
DisplayMode = Literal["inline", "fullscreen", "pip"]

_ORIGIN = re.compile(r"(https?|wss?)://(\*\.)?[a-z0-9-]+(\.[a-z0-9-]+)*(:(\d+|\*))?/?", re.IGNORECASE | re.ASCII)


def _check_origin(text: str) -> str:
    """A client pastes it into a policy, where a space or semicolon would start another rule."""
    if not _ORIGIN.fullmatch(text):
        raise ValueError(f'{text!r} is not an origin. Write it as "https://example.com" or "wss://*.example.com:8443"')
    return text.removesuffix("/")


Origins = list[Annotated[str, AfterValidator(_check_origin)]]


class _Options(BaseModel):
    model_config = ConfigDict(extra="forbid", alias_generator=AliasGenerator(serialization_alias=to_camel))


class Csp(_Options):
    """The origins that a view may reach. By default it reaches none."""

    connect_domains: Origins | None = None
    resource_domains: Origins | None = None
    frame_domains: Origins | None = None
    base_uri_domains: Origins | None = None


class View(_Options):
    """One self-contained HTML file, which is read once."""

    file: Path
    description: str | None = None
    csp: Csp | None = None
    permissions: list[Permission] = []
    domain: str | None = None
    """The origin to run under, in the form that the client's maker prescribes."""
    prefers_border: bool | None = None
    available_display_modes: list[DisplayMode] | None = None
    preferred_display_mode: DisplayMode | None = None

    _html: str = PrivateAttr()

    @model_validator(mode="after")
    def _can_be_shown(self) -> Self:
        if self.available_display_modes and self.preferred_display_mode not in (None, *self.available_display_modes):
            raise ValueError(f"add {self.preferred_display_mode!r} to available_display_modes, since it is preferred")
        self._html = read_text(self.file)
        return self

    def resource(self, uri: str, name: str) -> TextResource:
        ui = self.model_dump(by_alias=True, exclude_none=True, exclude={"file", "description", "permissions"})
        if self.permissions:
            ui["permissions"] = {to_camel(permission): {} for permission in self.permissions}
        meta = {"ui": ui} if ui else None
        return TextResource(
            uri=uri, name=name, description=self.description, mime_type=APP_MIME_TYPE, meta=meta, text=self._html
        )
