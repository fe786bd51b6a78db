"""The server half."""

import difflib
import json
import logging
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from mcp import MCPError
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

    _listed: set[str] | None = PrivateAttr(None)
    """The tools seen so far, while the check has to wait for a client to list them."""

    def settings(self) -> dict[str, Any]:
        return {}

    def resources(self) -> Sequence[ResourceBinding]:
        return [ResourceBinding(_as_view(view).resource(_uri_of(tool), tool)) for tool, view in self.views.items()]

    @asynccontextmanager
    async def extension_lifespan(self) -> AsyncIterator[None]:
        if self.check_tools and (self.views or self.visibility):
            if (names := await self.host.tool_names()) is None:
                self._listed = set()
            elif complaint := next(self._complaints(names), None):
                raise HostError(complaint)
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
        """Only logs: this client's list may lack a tool that another's has."""
        if (listed := self._listed) is None:
            return
        listed.update(tool["name"] for tool in page["tools"])
        if page.get("nextCursor") is None:
            self._listed = None
            if any(self._complaints(listed)):
                with suppress(MCPError):  # This client has seen only one variant.
                    listed |= await self.host.listed_tools()
            for complaint in self._complaints(listed):
                logger.error("%s: %s", self.identifier, complaint)

    def _complaints(self, known: Collection[str]) -> Iterator[str]:
        for option, named in (("views", self.views), ("visibility", self.visibility)):
            for name in named:
                if name not in known:
                    nearest = difflib.get_close_matches(name, known, n=1)
                    guess = f" Did you mean {nearest[0]!r}?" if nearest else ""
                    yield (
                        f"`{option}` names the tool {name!r}, which the server does not list.{guess} "
                        "If it appears later, or only to some callers, set check_tools = false"
                    )


def _uri_of(tool: str) -> str:
    return f"ui://mcp-ext/{quote(tool, safe='')}.html"
