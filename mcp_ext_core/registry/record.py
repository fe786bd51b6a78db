"""What `enable` and `disable` write: a record for this Python environment, or a line of the config file."""

import hashlib
import os
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs

from mcp_ext_core.errors import HostError
from mcp_ext_core.registry.config import read_text, read_toml

FORMAT = 1


def record_path() -> Path:
    environment = hashlib.sha256(os.fsencode(Path(sys.prefix).resolve())).hexdigest()[:16]
    return platformdirs.user_config_path("mcp-ext", appauthor=False) / f"environment-{environment}.toml"


@dataclass(frozen=True)
class Record:
    enabled: dict[str, bool] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    """For an ID that several distributions have, the one that is on."""


def read_record() -> Record:
    # Path.exists raises for a service whose HOME belongs to another user.
    if not os.path.exists(path := record_path()):  # noqa: PTH110
        return Record()
    record = read_toml(path)
    if record.get("format") != FORMAT:
        raise HostError(f"{path} has format {record.get('format')}, not {FORMAT}. Upgrade mcp-ext, or delete the file.")
    for key, kind in (("enabled", bool), ("from", str)):
        table = record.setdefault(key, {})
        if not isinstance(table, dict) or not all(isinstance(value, kind) for value in table.values()):
            raise HostError(f"{path} has a damaged [{key}] table. Correct it, or delete the file.")
    return Record(record["enabled"], record["from"])


def write_record(identifier: str, changes: Mapping[str, bool | str]) -> Path:
    """`changes` holds `enabled`, `from` or both, as a section of the config file would."""
    import tomlkit

    def edit(text: str) -> str:
        document = tomlkit.parse(text)
        document.setdefault("format", FORMAT)
        document.setdefault("environment", sys.prefix)
        for key, value in changes.items():
            document.setdefault(key, {})[identifier] = value
        return tomlkit.dumps(document)

    return _edit(record_path(), edit)


def write_to_config(path: Path, identifier: str, changes: Mapping[str, bool | str]) -> Path:
    import tomlkit
    from tomlkit.items import InlineTable

    def edit(text: str) -> str:
        document = tomlkit.parse(text)
        extensions = document.get("extensions", {})
        if identifier in extensions or isinstance(extensions, InlineTable):
            extensions.setdefault(identifier, {}).update(changes)
            edited = tomlkit.dumps(document)
        else:  # tomlkit would put a new table in the middle, where it takes over the keys that follow.
            section = tomlkit.dumps({"extensions": {identifier: changes}})
            edited = f"{text.rstrip()}\n\n{section}" if text.strip() else section
        expected = tomllib.loads(text)
        expected.setdefault("extensions", {}).setdefault(identifier, {}).update(changes)
        with suppress(tomllib.TOMLDecodeError):
            if tomllib.loads(edited) == expected:
                return edited
        lines = ", ".join(tomlkit.dumps(changes).splitlines())
        raise HostError(f'{path} is laid out in a way that cannot be edited safely. Set {lines} for "{identifier}".')

    return _edit(path, edit)


def _edit(path: Path, edit: Callable[[str], str]) -> Path:
    """A crash or a second editor loses nothing."""
    import filelock
    from tomlkit.exceptions import TOMLKitError

    real = path.resolve()  # Replace what a link points to, not the link.
    lock = record_path().with_name("edit.lock")
    try:
        lock.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(lock):
            text = edit(read_text(real) if real.exists() else "")
            has_crlf = real.exists() and b"\r\n" in real.read_bytes()
            _replace(real, text.replace("\n", "\r\n") if has_crlf else text)
    except OSError as error:
        raise HostError(f"Cannot write {error.filename or path}: {error.strerror}. Nothing was changed.") from None
    except TOMLKitError as error:
        raise HostError(f"{path} cannot be edited safely: {error}. Nothing was changed.") from None
    return path


def _replace(path: Path, text: str) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        with draft.open("wb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
