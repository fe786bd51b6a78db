"""From what a user types to a full ID."""

from collections.abc import Sequence

from mcp_ext_core.errors import HostError, suggest
from mcp_ext_core.registry.entry import Entry
from mcp_ext_core.registry.ids import OFFICIAL_IDS, is_valid_extension_id
from mcp_ext_core.registry.metadata import normalize


def resolve_id(typed: str, entries: Sequence[Entry]) -> str:
    """Accept an ID, its last part, or its distribution's name. A full ID need not be installed."""
    if typed in OFFICIAL_IDS:
        return OFFICIAL_IDS[typed]
    if is_valid_extension_id(typed) or any(entry.id == typed for entry in entries):
        return typed
    matches = sorted(
        {
            entry.id
            for entry in entries
            if entry.id.rpartition("/")[2] == typed or normalize(entry.distribution or "") == normalize(typed)
        }
    )
    if len(matches) > 1:
        raise HostError(f"{typed!r} could mean {' or '.join(matches)}. Use the full ID.")
    if not matches:
        raise not_installed(typed, entries)
    return matches[0]


def resolve_id_to_turn_off(typed: str, entries: Sequence[Entry]) -> str:
    identifier = resolve_id(typed, entries)
    if identifier != typed and any(entry.id == identifier and entry.critical for entry in entries):
        raise HostError(f"{identifier} is critical, so it goes off only by its full ID. Write that, not {typed!r}.")
    return identifier


def not_installed(typed: str, entries: Sequence[Entry]) -> HostError:
    known = {entry.id if "/" in typed else entry.id.rpartition("/")[2] for entry in entries}
    hint = suggest(typed, known) if 0 < len(known) <= 20 else "Run `mcp-ext list` to see how to install it."
    return HostError(f"No installed extension is called {typed!r}. {hint}")
