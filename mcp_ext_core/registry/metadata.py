"""Reading installed distributions: only from trusted folders, and one at a time."""

import functools
import re
import site
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import importlib_metadata

_target_folders: set[Path] = set()


def distrust(folder: Path) -> None:
    """Keep a target's folder out of discovery, although it is on `sys.path`."""
    _target_folders.add(folder.resolve())


def _trusted_path() -> list[str]:
    # Clients start servers inside untrusted checkouts, where anyone can drop a `.dist-info` folder.
    untrusted = {Path.cwd(), *_target_folders}
    if script := getattr(sys.modules.get("__main__"), "__file__", None):
        untrusted.add(Path(script).resolve().parent)
    # A folder that we ourselves were installed into is the environment, as with `pip install --target .`.
    untrusted -= {Path(folder).resolve() for folder in (*site.getsitepackages(), str(Path(__file__).parents[2]))}
    return [folder for folder in sys.path if Path(folder).resolve() not in untrusted]


def distributions() -> Iterator[importlib_metadata.Distribution]:
    """Each distribution in a trusted folder, once: the copy that an import finds."""
    copies: defaultdict[str, list[tuple[int, Any]]] = defaultdict(list)
    for position, folder in enumerate(_trusted_path()):
        found: Any = importlib_metadata.distributions(path=[folder])
        for distribution in found:
            # The library's own key for this purpose. `name` would parse the METADATA of all that is installed.
            copies[distribution._normalized_name].append((position, distribution))
    for same_name in copies.values():
        yield (max(same_name, key=_freshness) if len(same_name) > 1 else same_name[0])[1]


def _freshness(copy: tuple[int, importlib_metadata.Distribution]) -> tuple[object, ...]:
    """Editable installs leave an `.egg-info` behind, and `pip install --target --upgrade` the old `.dist-info`."""
    position, distribution = copy
    if (metadata := read_metadata(distribution)) is None:
        return ()
    release = [int(number) for number in re.findall(r"\d+", metadata.get("Version", ""))]
    return -position, distribution.read_text("METADATA") is not None, release


def read_metadata(distribution: importlib_metadata.Distribution) -> importlib_metadata.PackageMetadata | None:
    try:
        metadata = distribution.metadata
    except (ValueError, FileNotFoundError):
        return None
    return metadata if metadata is not None and "Name" in metadata else None


def installed_version(name: str) -> str | None:
    found: Any = importlib_metadata.distributions(name=name, path=_trusted_path())
    return next((metadata.get("Version") for metadata in map(read_metadata, found) if metadata), None)


@contextmanager
def trusted_imports() -> Iterator[None]:
    """Search untrusted folders last, so that a file in one cannot stand in for an installed extension."""
    original, trusted = list(sys.path), _trusted_path()
    sys.path.sort(key=lambda folder: folder not in trusted)
    try:
        yield
    finally:
        sys.path[:] = [*original, *(folder for folder in sys.path if folder not in original)]


def entry_points(distribution: importlib_metadata.Distribution, group: str) -> importlib_metadata.EntryPoints:
    """Raises `ValueError` or `TypeError` if the distribution's `entry_points.txt` is unreadable."""
    text = distribution.read_text("entry_points.txt") or ""
    if group not in text:
        return importlib_metadata.EntryPoints(())
    return _read_entry_points(distribution).select(group=group)  # type: ignore[no-any-return]


_read_entry_points = vars(importlib_metadata.Distribution)["entry_points"].fget


@functools.cache
def skip_unreadable_entry_points() -> None:
    """Make a distribution whose `entry_points.txt` is unreadable count as having none.

    Importing the SDK makes pydantic and OpenTelemetry scan all entry points, and one such file anywhere fails both.
    """
    import importlib.metadata

    modules: list[Any] = [importlib.metadata, importlib_metadata]
    for module in modules:

        def read(distribution: Any, module: Any = module, strict: Any = module.Distribution.entry_points.fget) -> Any:
            try:
                return strict(distribution)
            except (ValueError, TypeError):
                return module.EntryPoints(())

        module.Distribution.entry_points = property(read)
