"""Where tasks are kept."""

import hashlib
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from pydantic import SecretStr

from mcp_ext_plugins._files import data_folder
from mcp_ext_plugins.tasks.stores.base import Store, StoreError
from mcp_ext_plugins.tasks.stores.sqlite import open_sqlite


def default_folder() -> Path:
    return data_folder() / "tasks"


def name_of(target_id: str) -> str:
    """A target's ID may hold secrets."""
    return hashlib.sha256(target_id.encode(errors="surrogatepass")).hexdigest()[:24]


def open_store(place: Path | SecretStr) -> AbstractAsyncContextManager[Store]:
    if isinstance(place, Path):
        return open_sqlite(place)
    try:
        from mcp_ext_plugins.tasks.stores.postgresql import open_postgresql
    except ImportError as error:
        fix = "Install mcp-ext again with its extra `postgresql`, as in: pip install '.[postgresql]'"
        raise StoreError(f"A PostgreSQL store needs {error.name}. {fix}") from None
    return open_postgresql(place.get_secret_value())
