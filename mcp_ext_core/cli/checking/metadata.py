"""The checks that need only a distribution's metadata."""

from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path

from importlib_metadata import Distribution, packages_distributions
from packaging.requirements import Requirement

from mcp_ext_core.cli import added
from mcp_ext_core.cli.checking.findings import Finding
from mcp_ext_core.errors import HostError
from mcp_ext_core.registry.discovery import GROUP
from mcp_ext_core.registry.entry import Entry, module_of
from mcp_ext_core.registry.ids import is_reserved, is_valid_extension_id, normalize
from mcp_ext_core.registry.metadata import installed_version


def no_entry_point(distribution: Distribution) -> HostError:
    points = distribution.entry_points
    near = get_close_matches(GROUP, points.groups - {added.GROUP}, n=1, cutoff=0.7)
    lines = [f'"{point.name}" = "{point.value}"' for point in points if point.group in near]
    instead = f", only in {near[0]}" if near else ""
    return HostError(
        f"{distribution.name} has no entry point in the group {GROUP}{instead}. In pyproject.toml, write:\n\n"
        + "\n".join([f'[project.entry-points."{GROUP}"]', *(lines or ['"com.example/name" = "module:Class"'])])
    )


def check_entry(entry: Entry) -> Iterator[Finding]:
    if entry.status != "enabled":
        is_about_id = entry.status == "conflict" or not is_valid_extension_id(entry.id)
        yield Finding("id" if is_about_id else "packaging", entry.reason or entry.status)
    elif is_reserved(entry.id) and not entry.bundled:
        fix = "Unless it implements that one, use your own domain, reversed"
        yield Finding("id", f"has the ID of an official extension. {fix}", "warning")


def check_requirements(distribution: Distribution) -> Iterator[Finding]:
    for needed in requirements(distribution):
        version = installed_version(needed.name)
        if version is None or not needed.specifier.contains(version, prereleases=True):
            problem = f"needs {needed.name}{needed.specifier}, but {version or 'none'} is installed here"
            yield Finding("packaging", f"{problem}. Install that, and check again", "warning")


def check_contents(entry: Entry, distribution: Distribution, site: Path) -> Iterator[Finding]:
    """An import cannot tell: it would find a module that the wheel lacks in an editable install."""
    module = module_of(entry)
    path = site.joinpath(*module.split("."))
    if path.is_dir() or any(file.name.partition(".")[0] == path.name for file in path.parent.glob("*.*")):
        return
    providers = map(normalize, packages_distributions().get(module.partition(".")[0], []))
    if {normalize(needed.name) for needed in requirements(distribution)}.isdisjoint(providers):
        fix = "Correct the entry point, have the build backend include it, or require what provides it"
        yield Finding("packaging", f"names the module {module}, which is not in the wheel. {fix}")


def requirements(distribution: Distribution) -> Iterator[Requirement]:
    for line in distribution.requires or ():
        with suppress(ValueError, KeyError):  # Installers refuse these with a message of their own.
            needed = Requirement(line)
            if not needed.marker or needed.marker.evaluate({"extra": ""}):
                yield needed
