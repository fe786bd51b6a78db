"""The first exchange on a link, in either era."""

import asyncio
from contextlib import suppress

from mcp import MCPError
from mcp_types import METHOD_NOT_FOUND
from mcp_types.version import LATEST_HANDSHAKE_VERSION, LATEST_MODERN_VERSION

from mcp_ext_core.backends.upstream.link import Link

_SILENCE = 1.0


async def initialize(link: Link) -> None:
    profile = link.profile
    link.is_modern, link.version = False, None
    params = profile.initialize or {
        "protocolVersion": LATEST_HANDSHAKE_VERSION if profile.is_modern else profile.version,
        "capabilities": profile.capabilities,
        "clientInfo": profile.client_info,
    }
    link.greeting = await link.request("initialize", params)
    link.version = str(link.greeting.get("protocolVersion", params["protocolVersion"]))


async def discover(link: Link) -> None:
    link.is_modern, link.version = True, LATEST_MODERN_VERSION
    asking = asyncio.ensure_future(link.request("server/discover"))
    try:
        await asyncio.wait([asking], timeout=None if link.is_http else _SILENCE)
        if not asking.done():
            # Some older servers ignore a method that they lack. A ping tells them from one that is slow to start.
            pinging = asyncio.ensure_future(_ping(link))
            await asyncio.wait([asking, pinging], return_when=asyncio.FIRST_COMPLETED)
            pinging.cancel()
            await asyncio.wait([asking], timeout=2 * _SILENCE)
        greeting = asking.result() if asking.done() else {}
    finally:
        asking.cancel()
    if LATEST_MODERN_VERSION not in (greeting.get("supportedVersions") or ()):
        raise MCPError(METHOD_NOT_FOUND, f"It does not support {LATEST_MODERN_VERSION}")
    link.greeting = greeting


async def let_ask_for_roots(link: Link) -> None:
    """Servers ask as soon as they are initialized, but a newer client can answer only during a call."""
    if link.gave_up_on_roots:
        link.notify("notifications/roots/list_changed")
    elif link.could_ask_for_roots:
        return
    link.could_ask_for_roots, link.gave_up_on_roots = True, False
    link.finish_handshake()
    await catch_up(link)


async def catch_up(link: Link) -> None:
    """Give the upstream time to act on what it was sent."""
    with suppress(TimeoutError):
        await asyncio.wait_for(_ping(link), _SILENCE)


async def _ping(link: Link) -> None:
    with suppress(MCPError):
        await link.request("ping")
