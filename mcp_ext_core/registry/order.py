"""The order of extensions, outermost first. It never depends on the file system."""

from collections.abc import Iterable, Mapping, Sequence

from mcp_ext_core.registry.entry import Entry


def by_rank(entries: Iterable[Entry], order: Sequence[str]) -> list[Entry]:
    """The config's `order` list, then critical extensions, then by ID."""
    position = {identifier: index for index, identifier in enumerate(dict.fromkeys(order))}
    return sorted(entries, key=lambda entry: (position.get(entry.id, len(position)), not entry.critical, entry.id))


def dependencies_first(requirements: Mapping[str, Iterable[str]]) -> list[str]:
    """Keep the mapping's order, but pull what an ID requires in front of it. The SDK allows cycles, so we do."""
    rank = {identifier: index for index, identifier in enumerate(requirements)}
    seen: set[str] = set()
    ordered: list[str] = []

    def place(identifier: str) -> None:
        if identifier not in seen:
            seen.add(identifier)
            for required in sorted(rank.keys() & requirements[identifier], key=rank.__getitem__):
                place(required)
            ordered.append(identifier)

    for identifier in requirements:
        place(identifier)
    return ordered
