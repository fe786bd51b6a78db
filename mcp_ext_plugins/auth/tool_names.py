"""Checking the names in `tool_scopes`: a misspelt one would leave its tool open to every token."""

import difflib
import logging
from collections.abc import Collection

import anyio
from mcp import MCPError

from mcp_ext_core import Extension, HostError

logger = logging.getLogger("mcp_ext.auth")

_LISTING_SECONDS = 30
"""Requests wait for the check, so a variant that hangs must not hold them without end."""


def require_known(named: Collection[str], known: Collection[str]) -> None:
    for name in named:
        if name not in known:
            guess = "".join(f" Did you mean {near!r}?" for near in difflib.get_close_matches(name, known, n=1))
            raise HostError(
                f"tool_scopes names the tool {name!r}, which the server does not list.{guess} "
                "If it appears later, or only to some callers, set check_tools = false"
            )


async def require_listed(named: Collection[str], extension: Extension) -> None:
    """For tools that only a request can tell, such as those of an upstream or of variants."""
    try:
        with anyio.fail_after(_LISTING_SECONDS):
            require_known(named, await extension.host.listed_tools())
    except (MCPError, TimeoutError) as error:  # A variant that is down must not take the others with it.
        cause = str(error) or f"no answer in {_LISTING_SECONDS} seconds"
        logger.warning("The names in tool_scopes are not checked, since a server did not list its tools: %s", cause)
