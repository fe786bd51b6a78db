"""Importing and constructing the extensions that are on. A faulty one is left out alone."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import mcp.server
from importlib_metadata import EntryPoint
from mcp.client.extension import ClientExtension

from mcp_ext_core.dispatch.parts import Parts
from mcp_ext_core.dispatch.roster import Roster
from mcp_ext_core.dispatch.services import HostServices
from mcp_ext_core.errors import HostError, describe
from mcp_ext_core.extension.base import Extension, attach
from mcp_ext_core.extension.options import configure
from mcp_ext_core.log import logger
from mcp_ext_core.registry.config import REGISTRY_KEYS, Config
from mcp_ext_core.registry.discovery import GROUP, entry_point_lines
from mcp_ext_core.registry.entry import Entry, Status, left_out
from mcp_ext_core.registry.hooks import Hooks
from mcp_ext_core.registry.metadata import trusted_imports
from mcp_ext_core.registry.order import by_rank, dependencies_first


class LeftOutError(Exception):
    def __init__(self, status: Status, reason: str) -> None:
        self.status = status
        self.reason = reason


def load(
    entries: Sequence[Entry],
    config: Config,
    hooks: Hooks,
    services: HostServices,
    by_hand: Mapping[str, mcp.server.Extension],
) -> Roster:
    """Load the server halves. An instance in `by_hand` replaces the discovered entry of its ID."""
    discovered = {entry.id: entry for entry in entries}
    entries = [
        *(entry for entry in entries if entry.id not in by_hand),
        *(replace(discovered.get(name, Entry(id=name)), status="enabled", reason=None, named=True) for name in by_hand),
    ]
    roster = Roster(absent=(entry for entry in entries if entry.status != "enabled"))
    enabled = [entry for entry in entries if entry.status == "enabled"]
    loaded: dict[str, Parts] = {}
    with trusted_imports():
        # Not in the config's order: the hooks of a critical extension must see all the others before their import.
        for entry in by_rank(enabled, ()):
            with contained(entry, roster.absent):
                _admit(entry, hooks)
                extension = by_hand[entry.id] if entry.id in by_hand else _server_half(entry, config, hooks)
                if extension is None:
                    continue
                if isinstance(extension, Extension):
                    attach(extension, entry, services)
                parts = Parts(entry, extension)
                hooks.register(extension, entry.id)
                loaded[entry.id] = parts
    _complete_hooks(hooks, loaded, roster)
    ranked = [entry.id for entry in by_rank(enabled, config.order) if entry.id in loaded]
    order = dependencies_first({name: loaded[name].extension.requires_extensions for name in ranked})
    roster.active = [loaded[name] for name in order]
    roster.leave_out_rivals()
    return roster


def load_alone(entries: Sequence[Entry], config: Config) -> Roster:
    """Load with no host, to see what would happen."""
    return load(entries, config, hooks := Hooks(), HostServices(hooks), {})


def _admit(entry: Entry, hooks: Hooks) -> None:
    try:
        refusal = hooks.hook.mcp_ext_admit(entry=entry)
    except Exception as error:
        logger.debug("mcp_ext_admit failed for %s", entry, exc_info=True)
        deciders = ", ".join(hook.plugin_name for hook in hooks.hook.mcp_ext_admit.get_hookimpls())
        refusal = f"the hook mcp_ext_admit (of {deciders}) raised {describe(error)}"
    if refusal:
        raise LeftOutError("failed", f"was not admitted: {refusal}")


def _complete_hooks(hooks: Hooks, loaded: dict[str, Parts], roster: Roster) -> None:
    """Take an extension whose hooks are wrong out of `loaded`."""
    failed = {entry.id for entry in roster.absent}
    for name, _ in hooks.list_name_plugin():
        if parts := loaded.pop(name, None):
            with contained(parts.entry, roster.absent):
                hooks.complete(name)
                loaded[name] = parts
        elif name in failed:  # Its mcp_ext_add_hookspecs raised half-way through registration.
            hooks.unregister(name=name)
        else:  # The host's own: there is nothing to leave out.
            hooks.complete(name)


@contextmanager
def contained(entry: Entry, absent: list[Entry]) -> Iterator[None]:
    """Turn whatever loading `entry` raises into an entry of `absent` that says why."""
    try:
        yield
    except LeftOutError as error:
        absent.append(left_out(entry, error.status, error.reason))
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # A plugin may call sys.exit.
        logger.debug("%s failed to load", entry, exc_info=True)
        absent.append(left_out(entry, "failed", failure("cannot be loaded", error, entry)))


def failure(what: str, error: BaseException, entry: Entry) -> str:
    return f"{what}: {describe(error).rstrip('.')}. Correct that, or run: {entry.disable_command}"


def import_entry(entry: Entry) -> Any:
    """The extension class or instance that an entry point names."""
    found = EntryPoint(entry.id, entry.entry_point or "", GROUP).load()
    if not issubclass(_class_of(found), mcp.server.Extension | ClientExtension):
        lines = entry_point_lines(entry.id, "module:Class")
        raise LeftOutError("invalid", f"names {entry.entry_point}, which is not an extension; {lines}")
    if isinstance(getattr(found, "identifier", None), str):  # A plain SDK class may set it only in __init__.
        _check_identifier(found, entry)
    return found


def construct(found: Any, entry: Entry, options: Mapping[str, Any], config: Config) -> Any:
    if inspect.isclass(found):
        try:
            found = configure(found, options, config.folder, beside=REGISTRY_KEYS)
        except HostError as error:
            where = f'[extensions."{entry.id}"] of {config.path or "a config file (--config)"}'
            raise LeftOutError("failed", f"has wrong options: {str(error).rstrip('.')} (see {where})") from None
    elif options:
        raise LeftOutError("failed", f"is a ready-made instance, so it takes no options. Remove {', '.join(options)}")
    _check_identifier(found, entry)
    return found


def is_client_half(found: Any) -> bool:
    return issubclass(_class_of(found), ClientExtension)


def _server_half(entry: Entry, config: Config, hooks: Hooks) -> mcp.server.Extension | None:
    if not issubclass(_class_of(found := import_entry(entry)), mcp.server.Extension):
        return None
    options: dict[str, Any] = {}
    for supplied in hooks.hook.mcp_ext_options(entry=entry):
        options |= supplied
    extension: mcp.server.Extension = construct(found, entry, options | config.options(entry.id), config)
    return extension


def _class_of(found: Any) -> type:
    return found if inspect.isclass(found) else type(found)


def _check_identifier(found: Any, entry: Entry) -> None:
    if (identifier := getattr(found, "identifier", None)) is None:
        raise LeftOutError("invalid", f'has a class with no ID. In the class, write: identifier = "{entry.id}"')
    if identifier != entry.id:
        lines = entry_point_lines(identifier, entry.entry_point)
        raise LeftOutError("invalid", f"has a class whose identifier is {identifier}. The two must match; {lines}")
