"""Finding the `mcp.extensions` entry points, and judging each by its metadata alone."""

import functools
import re
from collections.abc import Iterator
from dataclasses import replace

from importlib_metadata import Distribution, PackageMetadata

from mcp_ext_core.errors import describe
from mcp_ext_core.registry.entry import Entry, left_out
from mcp_ext_core.registry.ids import broken_rule, is_valid_extension_id, normalize
from mcp_ext_core.registry.metadata import distributions, entry_points, installed_version, read_metadata

GROUP = "mcp.extensions"
_HOST_REQUIREMENT = re.compile(r"mcp(?:[-_.]+ext)?(?![\w.-])", re.IGNORECASE)


def installed_entries() -> list[Entry]:
    """Every installed extension, sorted by ID. None is imported."""
    found = [entry for distribution in distributions() for entry in entries_of(distribution)]
    return sorted(found, key=lambda entry: (entry.id, entry.distribution or "", entry.entry_point or ""))


def entry_point_lines(identifier: str, entry_point: str | None) -> str:
    return f'under [project.entry-points."{GROUP}"], write: "{identifier}" = "{entry_point}"'


def entries_of(distribution: Distribution) -> Iterator[Entry]:
    try:
        points = entry_points(distribution, GROUP)
    except (ValueError, TypeError) as error:
        yield from _unreadable(distribution, error)
        return
    if not points:
        return
    metadata = read_metadata(distribution)
    for name, value in {(point.name, point.value) for point in points}:
        if metadata is None:
            entry = Entry(id=name, distribution=value.partition(":")[0], entry_point=value)
            yield left_out(entry, "invalid", "has no readable METADATA file. Reinstall its distribution")
        else:
            yield _judge(replace(_entry(name, metadata), entry_point=value), metadata)


def _entry(identifier: str, metadata: PackageMetadata) -> Entry:
    return Entry(
        id=identifier,
        distribution=metadata["Name"],
        version=metadata.get("Version"),
        summary=metadata.get("Summary"),
        critical="mcp-critical" in re.split(r"[\s,]+", metadata.get("Keywords", "").lower()),
        bundled=normalize(metadata["Name"]) == "mcp-ext",
    )


def _unreadable(distribution: Distribution, error: Exception) -> Iterator[Entry]:
    """Report a broken file only where it hides an extension: an unrelated distribution's is not our business."""
    if (metadata := read_metadata(distribution)) is None:
        return
    entry = _entry(metadata["Name"], metadata)
    requirements = [_HOST_REQUIREMENT.match(line) for line in metadata.get_all("Requires-Dist", [])]
    needs_us = any(match and normalize(match[0]) == "mcp-ext" for match in requirements)
    # A file that can be decoded is parsed only if it names our group.
    if entry.critical or needs_us or not isinstance(error, UnicodeError):
        yield left_out(entry, "invalid", f"has an unreadable entry_points.txt ({describe(error)}). Reinstall it")


def _judge(entry: Entry, metadata: PackageMetadata) -> Entry:
    if rule := broken_rule(entry.id):
        example = f"com.example/{entry.id}"
        lines = entry_point_lines(example if is_valid_extension_id(example) else "com.example/name", entry.entry_point)
        return left_out(entry, "invalid", f"is not a valid ID: {rule}. The entry point's name is the ID; {lines}")
    for requirement in metadata.get_all("Requires-Dist", []):
        match = _HOST_REQUIREMENT.match(requirement)
        if match and match[0] != requirement and (unmet := _unmet(requirement)):
            return left_out(entry, "incompatible", f"{unmet}, or run: {entry.disable_command}")
    return entry


@functools.cache
def _unmet(line: str) -> str | None:
    from packaging.requirements import Requirement  # Slow to import, and often not needed.

    try:
        requirement = Requirement(line)
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            return None
    except (ValueError, KeyError):
        return f"has a requirement that cannot be read, {line!r}. Install a corrected release"
    name = requirement.name
    if (version := installed_version(name)) is None or requirement.specifier.contains(version, prereleases=True):
        return None
    return f"needs {name}{requirement.specifier}, but {version} is installed. Install versions that match"
