"""The client half, for a program that shows views."""

import base64
from dataclasses import dataclass, field
from typing import Any

from mcp import Client
from mcp.client.extension import ClientExtension
from mcp.server.apps import APP_MIME_TYPE, EXTENSION_ID, Visibility
from mcp_types import TextResourceContents, Tool

from mcp_ext_plugins.apps.meta import is_visible_to, ui_of

_MAX_PAGES = 1000


@dataclass(frozen=True)
class Page:
    """A view as a server sent it. It is that server's code: run it only in a sandbox."""

    uri: str
    html: str = field(repr=False)
    ui: dict[str, Any]
    """What it asks of the sandbox, such as `csp` and `permissions`, spelled as on the wire."""


class AppViews:
    """What `client.extension(AppsClient)` returns."""

    def __init__(self, client: Client) -> None:
        self._client = client

    async def tools_for(self, audience: Visibility) -> list[Tool]:
        """The tools to offer to the `"model"`, or those that an `"app"` may call."""
        tools: list[Tool] = []
        cursor = None
        for _ in range(_MAX_PAGES):
            listed = await self._client.list_tools(cursor=cursor)
            tools += (tool for tool in listed.tools if is_visible_to(audience, tool.meta))
            if (cursor := listed.next_cursor) is None:
                return tools
        raise ValueError(f"The server's list of tools has over {_MAX_PAGES} pages")

    async def view_of(self, tool: Tool) -> Page | None:
        """Fetch a tool's view. None means that it has none, so show its result as text."""
        if (uri := ui_of(tool.meta).get("resourceUri")) is None:
            return None
        if not (isinstance(uri, str) and uri.startswith("ui://")):
            raise ValueError(f"The view of {tool.name!r} must be a ui:// resource, but it is {uri!r}")
        for part in (await self._client.read_resource(uri)).contents:
            if part.mime_type == APP_MIME_TYPE:
                html = part.text if isinstance(part, TextResourceContents) else base64.b64decode(part.blob).decode()
                return Page(uri, html, ui_of(part.meta))
        raise ValueError(f"The view of {tool.name!r}, {uri!r}, has no content of the type {APP_MIME_TYPE}")


class AppsClient(ClientExtension):
    """Tells servers that this client shows HTML views."""

    identifier = EXTENSION_ID

    def settings(self) -> dict[str, Any]:
        return {"mimeTypes": [APP_MIME_TYPE]}

    def bind(self, client: Client) -> AppViews:
        return AppViews(client)
