"""From what a user types to a full ID."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from mcp_ext_core.errors import HostError
from mcp_ext_core.registry.entry import Entry, is_from
from mcp_ext_core.registry.ids import OFFICIAL_IDS, is_valid_extension_id, last_part


def as_names(typed: Iterable[str]) -> list[str]:
    """A lone string is one name, not its letters."""
    return [typed] if isinstance(typed, str) else list(typed)


def resolve_id(typed: str, entries: Sequence[Entry]) -> str:
    """Accept an ID, its last part, or its distribution's name. A full ID need not be installed."""
    if typed in OFFICIAL_IDS:
        return OFFICIAL_IDS[typed]
    if is_valid_extension_id(typed) or any(entry.id == typed for entry in entries):
        return typed
    matches = sorted({entry.id for entry in entries if last_part(entry.id) == typed or is_from(entry, typed)})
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


def resolve_rival(typed: str, entries: Sequence[Entry], *, on: bool) -> str | None:
    """Where `typed` names one of several distributions with the same ID: the one that is to serve that ID."""
    identifier = resolve_id(typed, entries)
    rivals = {entry.distribution: entry for entry in entries if entry.id == identifier and entry.distribution}
    named = [name for name, entry in rivals.items() if is_from(entry, typed)]
    if len(rivals) < 2 or not named or typed in OFFICIAL_IDS:
        return None
    chosen = named if on else [name for name in rivals if name not in named]
    if len(chosen) > 1:
        raise HostError(f"{identifier} would still be in {' and '.join(chosen)}. Enable the one that is to serve it.")
    if any(entry.critical and name not in chosen for name, entry in rivals.items()):
        raise HostError(f'{identifier} is critical. To choose, put from = "{chosen[0]}" in [extensions."{identifier}"]')
    return chosen[0]


def not_installed(typed: str, entries: Sequence[Entry]) -> HostError:
    known = {entry.id if "/" in typed else last_part(entry.id) for entry in entries}
    nearest = get_close_matches(typed, sorted(known), n=1, cutoff=0.8 if "/" in typed else 0.6)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else "`mcp-ext list` shows what is installed, and how to add it."
    return HostError(f"No installed extension is called {typed!r}. {hint}")
