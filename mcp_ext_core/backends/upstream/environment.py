"""The environment variables that a command gets."""

import os
import sys
from collections.abc import Collection
from pathlib import Path

from mcp.client.stdio import DEFAULT_INHERITED_ENV_VARS

from mcp_ext_core.backends.upstream.options import Upstream


def environment_of(upstream: Upstream, withheld: Collection[str]) -> dict[str, str]:
    """Ours, since that is how clients hand a server its keys; less the host's own, which are `withheld`."""
    withheld = set(withheld).difference(DEFAULT_INHERITED_ENV_VARS)  # HOME, PATH and their like are no secrets.
    ours = (dict(os.environ) | _path_with_uvx_last()).items()
    inherited = {name: value for name, value in ours if name not in withheld and not name.startswith("MCP_EXT_")}
    return inherited | upstream.env


def _path_with_uvx_last() -> dict[str, str]:
    """uvx puts our own environment first, where its `python` would replace the one that the command used before."""
    first, _, rest = os.environ.get("PATH", "").partition(os.pathsep)
    is_activated = os.environ.get("VIRTUAL_ENV") == sys.prefix  # As by `uv run`.
    if "UV" in os.environ and rest and Path(first).parent.resolve() == Path(sys.prefix).resolve() and not is_activated:
        return {"PATH": rest + os.pathsep + first}
    return {}
