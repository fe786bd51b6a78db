"""The pluggy hooks. Their calls are synchronous, so the host uses them for start-up decisions only."""

import inspect
from collections.abc import Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any

import pluggy

from mcp_ext_core.errors import HostError, suggest
from mcp_ext_core.registry.entry import Entry

hookspec = pluggy.HookspecMarker("mcp_ext")
hookimpl = pluggy.HookimplMarker("mcp_ext")
_FUNCTIONS = (FunctionType, MethodType, staticmethod, classmethod)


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
    """Our own hooks work from `register`, and those that extensions offer from `complete`.

    pluggy would otherwise blame a wrong implementation on the extension that offers the hook, if that loads later.
    """

    def __init__(self) -> None:
        super().__init__("mcp_ext")
        self._incomplete: set[int] = set()
        self._completing = False
        self.add_hookspecs(Hookspecs)
        self.hook.mcp_ext_add_hookspecs.call_historic(kwargs={"hooks": self})

    def complete(self, name: str) -> None:
        """Call once all hooks have been offered."""
        self._completing = True
        if id(plugin := self.get_plugin(name)) in self._incomplete:
            self.unregister(name=name)
            try:
                self.register(plugin, name)
            except BaseException:
                self.unregister(name=name)  # pluggy 1.6 leaves it half registered.
                raise

    def parse_hookimpl_opts(self, plugin: object, name: str) -> pluggy.HookimplOpts | None:
        function = _marked_function(plugin, name)
        if function is None or (options := super().parse_hookimpl_opts(plugin, name)) is None:
            return None
        hook = options.get("specname") or name
        if hook in vars(Hookspecs):
            if inspect.iscoroutinefunction(function):
                raise HostError(f"the hook {hook} is never awaited. Define it with `def`, not `async def`")
            return None if self._completing and hook == "mcp_ext_add_hookspecs" else options
        if not self._completing:
            self._incomplete.add(id(plugin))
            return None
        offered = [known for known, caller in vars(self.hook).items() if caller.has_spec()]
        if hook not in offered and not options.get("optionalhook"):  # A misspelt policy must not pass unnoticed.
            raise HostError(
                f"nothing that is on offers the hook {hook}. {suggest(hook, offered)} "
                "If it may be absent, write @hookimpl(optionalhook=True)"
            )
        return options


def _marked_function(plugin: object, name: str) -> object:
    """pluggy's own look-up is slow on a pydantic model's many attributes, and in 1.6 it runs their properties."""
    for owner in plugin.__mro__ if isinstance(plugin, type) else (plugin, *type(plugin).__mro__):
        if name in (attributes := getattr(owner, "__dict__", {})):
            if not isinstance(found := attributes[name], _FUNCTIONS):
                return None
            function = getattr(found, "__func__", found)
            return function if hasattr(found, "mcp_ext_impl") or hasattr(function, "mcp_ext_impl") else None
    return None
