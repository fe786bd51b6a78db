"""What is on: flags win over the config file, and the file over the record."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import groupby

from mcp_ext_core.errors import HostError
from mcp_ext_core.registry.config import Config, ConfigPath
from mcp_ext_core.registry.discovery import installed_entries
from mcp_ext_core.registry.entry import Entry, is_from, left_out
from mcp_ext_core.registry.ids import AUTHORIZATION_IDS, broken_rule
from mcp_ext_core.registry.names import as_names, not_installed, resolve_id, resolve_id_to_turn_off, resolve_rival
from mcp_ext_core.registry.record import Record, read_record


def discover(config: ConfigPath = None, *, enable: Iterable[str] = (), disable: Iterable[str] = ()) -> list[Entry]:
    """Return an entry for each installed extension, sorted by ID, and import none of them.

    `enable` and `disable` are the command line's `--with` and `--without`.
    """
    return select(Config.load(config), enable=enable, disable=disable)


def select(
    config: Config, *, enable: Iterable[str] = (), disable: Iterable[str] = (), client: bool = False
) -> list[Entry]:
    """Give each installed entry its status, and add an invalid one for each ID that is named but missing."""
    installed = installed_entries()
    _check_ids(config, installed)
    choices = _Choices(config, client, Record() if config.isolated else read_record(), installed)
    for on, names in ((True, enable), (False, disable)):
        for typed in as_names(names):
            choices.add_flag(typed, on)
    if both := choices.enable & choices.disable:
        raise HostError(f"{min(both)} is turned both on and off. Name it once.")
    entries = [choices.apply(entry) for entry in installed]
    entries += _missing(choices, entries)
    entries.sort(key=lambda entry: entry.id)
    return [entry for _, same_id in groupby(entries, lambda entry: entry.id) for entry in _settle(list(same_id))]


def is_outside_only(entry: Entry, config: Config) -> bool:
    """A list that forgets a policy or authorization must not open the server."""
    if (only := config.only) is None or entry.critical or entry.id in AUTHORIZATION_IDS:
        return False
    return not any(fnmatchcase(entry.id, glob) for glob in only)


@dataclass
class _Choices:
    config: Config
    client: bool
    record: Record
    installed: Sequence[Entry]
    enable: set[str] = field(default_factory=set)
    disable: set[str] = field(default_factory=set)
    sources: dict[str, str] = field(default_factory=dict)

    def add_flag(self, typed: str, on: bool) -> None:
        identifier = resolve_id(typed, self.installed)
        if source := resolve_rival(typed, self.installed, on=on):
            if self.sources.setdefault(identifier, source) != source:
                raise HostError(f"Only one distribution can serve {identifier}. Name one, or use the full ID.")
        elif not on:
            self.disable.add(resolve_id_to_turn_off(typed, self.installed))
        if on:
            self.enable.add(identifier)

    def apply(self, entry: Entry) -> Entry:
        on, why = self._decide(entry)
        if on is not False and entry.distribution:
            source = self.source(entry.id)
            if source and not is_from(entry, source):
                on, why = False, f"gives way to {source}"
        return left_out(entry, "disabled", why) if on is False else replace(entry, named=bool(on))

    def source(self, identifier: str) -> str | None:
        """The distribution that was chosen to serve an ID."""
        recorded = self.record.sources.get(identifier)
        if recorded and not any((entry.id, entry.distribution) == (identifier, recorded) for entry in self.installed):
            recorded = None
        return self.sources.get(identifier) or self.config.sections.get(identifier, {}).get("from") or recorded

    def _decide(self, entry: Entry) -> tuple[bool | None, str]:
        """On, off, or None where nobody chose; and the reason to give if it is off."""
        if entry.id in self.enable or entry.id in self.disable:
            return entry.id in self.enable, "is turned off by --without"
        if is_outside_only(entry, self.config):
            return False, "is outside `only` in the config file"
        section = self.config.sections.get(entry.id)
        # Options for the client half alone do not ask for the server half.
        if section is not None and (self.client or set(section) != {"client"}):
            return section.get("enabled", True), "is turned off in the config file"
        if entry.distribution and entry.id in self.record.enabled:
            return self.record.enabled[entry.id], f"was turned off. To undo that, run: mcp-ext enable {entry.id}"
        if self.config.isolated:
            return False, "is not named"
        return (False if entry.bundled else None), "is bundled, so it is off until named"


def _missing(choices: _Choices, entries: Sequence[Entry]) -> Iterable[Entry]:
    present = {entry.id for entry in entries if entry.status != "disabled"}
    for identifier in sorted({*choices.enable, *choices.config.sections} - present):
        entry = choices.apply(Entry(id=identifier))
        if not entry.named:
            continue
        if source := choices.source(identifier):
            yield left_out(entry, "invalid", f"is not in {source}, which `from` names. Install it, or correct `from`")
        else:
            yield left_out(entry, "invalid", f"is named but missing. {not_installed(identifier, entries)}")


def _settle(same_id: list[Entry]) -> list[Entry]:
    """Leave out rivals for one ID. Where one alone can serve a named ID, the others are not what was asked for."""
    rivals = [entry for entry in same_id if entry.status == "enabled"]
    if len(rivals) == 1:
        return [entry if entry in rivals else replace(entry, named=False) for entry in same_id]
    names = " and ".join(str(entry.distribution) for entry in rivals)
    reason = (
        f"is in {names}. Choose with `mcp-ext enable DISTRIBUTION`, "
        f'or put from = "DISTRIBUTION" in [extensions."{same_id[0].id}"]'
    )
    return [left_out(entry, "conflict", reason) if entry in rivals else entry for entry in same_id]


def _check_ids(config: Config, installed: Sequence[Entry]) -> None:
    patterns = [glob for glob in config.only or () if not set(glob) & set("*?[")]
    for identifier in (*config.sections, *config.order, *patterns):
        if (rule := broken_rule(identifier)) and all(entry.id != identifier for entry in installed):
            try:
                fix = f'Write "{resolve_id(identifier, installed)}"'
            except HostError:
                fix = "Write the full ID, in quotes"
            raise config.error(f"{identifier!r} is not a full ID: {rule}. {fix}")
