"""The key that is made on first use, where the config gives none."""

import json
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from pydantic import SecretStr, TypeAdapter

from mcp_ext_core import HostError, SecretKey
from mcp_ext_plugins._files import data_folder

_FORMAT = 1


def stored_key() -> SecretStr:
    path = data_folder() / "signing-key.json"
    try:
        if not path.exists():
            _create(path)
        if os.name == "posix" and path.stat().st_mode & 0o077:
            raise HostError(f"other users can reach the signing key {path}. Delete it, and a new one is made")
        match json.loads(path.read_bytes()):
            case {"format": version, "key": key} if version == _FORMAT:
                return TypeAdapter(SecretKey).validate_python(key)
    except OSError as error:
        raise HostError(f"cannot keep a signing key in {path}: {error.strerror}. Set signing_key") from None
    except ValueError:
        pass
    raise HostError(f"{path} is damaged, or from a later version. Delete it, and a new key is made")


def _create(path: Path) -> None:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:  # Readable by its user only, from the start.
        json.dump({"format": _FORMAT, "key": secrets.token_urlsafe(32)}, draft)
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):  # Of two hosts that start together, both use the first one's.
            os.link(draft.name, path)
