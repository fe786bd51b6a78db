"""The pluggy hooks. They carry start-up decisions; their calls are synchronous, so none is on a request's path."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import pluggy

from mcp_ext_core.registry.entry import Entry

hookspec = pluggy.HookspecMarker("mcp_ext")
hookimpl = pluggy.HookimplMarker("mcp_ext")


class Hookspecs:
    @hookspec(firstresult=True)
    def mcp_ext_admit(self, entry: Entry) -> str | None:
        """Return a reason to leave `entry` out. Called before it is imported."""

    @hookspec
    def mcp_ext_options(self, entry: Entry) -> Mapping[str, Any] | None:
        """Return options for `entry`. The config file wins over them."""

    @hookspec(historic=True)
    def mcp_ext_add_hookspecs(self, hooks: pluggy.PluginManager) -> None:
        """Offer hooks to other extensions, with `hooks.add_hookspecs(...)`."""

    @hookspec
    def mcp_ext_started(self, entries: Sequence[Entry]) -> None:
        """Learn what is served and what was left out, before the first request. Raise to stop the start."""


class Hooks(pluggy.PluginManager):
    def __init__(self) -> None:
        super().__init__("mcp_ext")
        self.add_hookspecs(Hookspecs)
        self.hook.mcp_ext_add_hookspecs.call_historic(kwargs={"hooks": self})

    def parse_hookimpl_opts(self, plugin: object, name: str) -> pluggy.HookimplOpts | None:
        # pluggy reads every attribute, which would run an extension's properties and pydantic's deprecation warnings.
        attribute = inspect.getattr_static(plugin, name, None)
        return super().parse_hookimpl_opts(plugin, name) if inspect.isroutine(attribute) else None
