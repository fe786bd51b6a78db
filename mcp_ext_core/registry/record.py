"""What `enable` and `disable` write: a record for this Python environment, or a line of the config file."""

import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from mcp_ext_core.errors import HostError
from mcp_ext_core.registry.config import read_text, read_toml

FORMAT = 1


def record_path() -> Path:
    environment = hashlib.sha256(os.fsencode(Path(sys.prefix).resolve())).hexdigest()[:16]
    return platformdirs.user_config_path("mcp-ext", appauthor=False) / f"environment-{environment}.toml"


def read_record() -> dict[str, bool]:
    """Whether each recorded ID is on."""
    if not (path := record_path()).exists():
        return {}
    record = read_toml(path)
    if record.get("format") != FORMAT:
        raise HostError(f"{path} has format {record.get('format')}, not {FORMAT}. Upgrade mcp-ext, or delete the file.")
    enabled = record.get("enabled", {})
    if not isinstance(enabled, dict) or not all(isinstance(value, bool) for value in enabled.values()):
        raise HostError(f"{path} is damaged: [enabled] must map IDs to true or false. Correct it, or delete the file.")
    return enabled


def write_record(identifier: str, enabled: bool) -> Path:
    with _editing(path := record_path()) as document:
        document.setdefault("format", FORMAT)
        document.setdefault("environment", sys.prefix)
        document.setdefault("enabled", {})[identifier] = enabled
    return path


def write_to_config(path: Path, identifier: str, enabled: bool) -> Path:
    import tomlkit

    with _editing(path) as document:
        extensions = document.setdefault("extensions", tomlkit.table(is_super_table=True))
        extensions.setdefault(identifier, {})["enabled"] = enabled
    return path


@contextmanager
def _editing(path: Path) -> Iterator[Any]:
    """Edit a TOML file with its comments kept. A crash or a second editor loses nothing."""
    import filelock
    import tomlkit

    path = path.resolve()  # Replace what a link points to, not the link.
    lock = record_path().with_name("edit.lock")
    try:
        lock.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(lock):
            original = read_text(path) if path.exists() else ""
            document = tomlkit.parse(original)
            yield document
            text = tomlkit.dumps(document)
            _replace(path, text.replace("\r\n", "\n").replace("\n", "\r\n") if "\r\n" in original else text)
    except OSError as error:
        raise HostError(f"Cannot write {error.filename or path}: {error.strerror}. Nothing was changed.") from None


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
