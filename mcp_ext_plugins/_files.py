"""Files that several bundled extensions read and keep."""

import json
from pathlib import Path

import platformdirs


def data_folder() -> Path:
    return platformdirs.user_data_path("mcp-ext", appauthor=False)


def read_text(path: Path) -> str:
    """A file that an option names, however it was saved. The `ValueError` says what is wrong with it."""
    try:
        content = path.read_bytes()
        text = content.decode(json.detect_encoding(content))  # By its byte order mark.
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8") from None
    if not text.strip():
        raise ValueError(f"{path} is empty")
    return text.replace("\r\n", "\n")
