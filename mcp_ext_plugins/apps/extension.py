"""The server half."""

import json
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from mcp.server.apps import EXTENSION_ID, Visibility, client_supports_apps
from mcp.server.extension import ResourceBinding
from pydantic import Field, PlainValidator, PrivateAttr

from mcp_ext_core import CallNext, Context, Extension, HostError, intercept
from mcp_ext_plugins.apps.client import AppsClient
from mcp_ext_plugins.apps.meta import is_visible_to, ui_of
from mcp_ext_plugins.apps.view import View

logger = logging.getLogger("mcp_ext.apps")


def _as_view(given: Any) -> View:
    return View.model_validate({"file": given} if isinstance(given, str | Path) else given)


class Apps(Extension):
    """Attaches HTML views to the tools of any server."""

    identifier = EXTENSION_ID
    client = AppsClient
    adds_to_target = True

    views: dict[str, Annotated[View | Path, PlainValidator(_as_view)]] = Field(default_factory=dict)
    """By tool. A path stands for a view with no other options."""
    visibility: dict[str, Annotated[list[Visibility], Field(min_length=1)]] = Field(default_factory=dict)
    """By tool: who may call it. By default both the model and views may."""
    check_tools: bool = True
    """Turn it off to name tools that appear later, or only to some callers."""

    _unchecked: dict[str, set[str]] = PrivateAttr(default_factory=dict)
    """By option, the tools not yet seen, while the check has to wait for a client to list them."""

    def settings(self) -> dict[str, Any]:
        return {}

    def resources(self) -> Sequence[ResourceBinding]:
        return [ResourceBinding(_as_view(view).resource(_uri_of(tool), tool)) for tool, view in self.views.items()]

    @asynccontextmanager
    async def extension_lifespan(self) -> AsyncIterator[None]:
        for option, names in (("views", self.views), ("visibility", self.visibility)):
            if self.check_tools and names and not await self.host.check_tools(option, names):
                self._unchecked[option] = set(names)
        yield

    @intercept("tools/list")
    async def describe_tools(self, ctx: Context, call_next: CallNext) -> dict[str, Any]:
        page = await call_next(ctx)
        await self._check_listing(page)
        ours = self.views.keys() | self.visibility.keys()
        tools = [self._described(tool) if tool["name"] in ours else tool for tool in page["tools"]]
        if not client_supports_apps(ctx):
            tools = [tool for tool in tools if "_meta" not in tool or is_visible_to("model", tool["_meta"])]
        page["tools"] = tools
        if "cacheScope" in page:  # The list depends on the client.
            page["cacheScope"] = "private"
        return page

    @intercept("tools/call", tools=lambda self: self.views)
    async def fall_back_to_text(self, ctx: Context, call_next: CallNext) -> dict[str, Any]:
        """Also for clients with Apps, which give structured content to the view and not to the model."""
        result = await call_next(ctx)
        data, content = result.get("structuredContent"), result.get("content") or []
        if data is not None and not any(block.get("text") for block in content):
            result["content"] = [*content, {"type": "text", "text": json.dumps(data, ensure_ascii=False)}]
        return result

    def _described(self, tool: dict[str, Any]) -> dict[str, Any]:
        name, meta = tool["name"], dict(tool.get("_meta") or {})
        ui = meta["ui"] = dict(ui_of(meta))
        if name in self.views:
            ui["resourceUri"] = _uri_of(name)
            meta.pop("ui/resourceUri", None)  # The older spelling would still name the target's own view.
        if name in self.visibility:
            ui["visibility"] = list(self.visibility[name])
        return tool | {"_meta": meta}

    async def _check_listing(self, page: dict[str, Any]) -> None:
        """A server may show a tool only to clients with Apps, so a client's own list counts, and a miss only logs."""
        for names in self._unchecked.values():
            names.difference_update(tool["name"] for tool in page["tools"])
        while self._unchecked and page.get("nextCursor") is None:
            try:
                await self.host.check_tools(*self._unchecked.popitem())
            except HostError as error:
                logger.error("%s: %s", self.identifier, error)


def _uri_of(tool: str) -> str:
    return f"ui://mcp-ext/{quote(tool, safe='')}.html"
