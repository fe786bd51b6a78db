"""The client's side of `inspect` and `call`."""

import os
import warnings
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import anyio
from mcp import ConnectionClosedError, MCPError
from mcp.client.oauth import OAuthError

from mcp_ext_core import sdk
from mcp_ext_core.backends.targets import upstream_for
from mcp_ext_core.cli.client_options import Assignment, halves_with
from mcp_ext_core.cli.output import compact, print_text, stray_output_to_stderr
from mcp_ext_core.client import Client, connect
from mcp_ext_core.errors import HostError, describe
from mcp_ext_core.log import log_to_stderr, logger
from mcp_ext_core.registry.config import Config


def talk(
    target: str | list[str],
    ask: Callable[[Client], Awaitable[dict[str, Any]]],
    legacy: bool,
    assignments: Sequence[Assignment],
    **choices: Any,
) -> dict[str, Any]:
    async def connect_and_ask() -> dict[str, Any]:
        halves = halves_with(assignments, choices["config"]) if assignments else []
        async with connect(target, *halves, mode="legacy" if legacy else "auto", **choices) as client:
            return await ask(client)

    log_to_stderr()
    if not os.environ.get("MCP_EXT_DEBUG"):
        warnings.showwarning = lambda message, *_, **__: logger.warning("%s", message)
    try:
        with stray_output_to_stderr():
            return anyio.run(connect_and_ask)
    except HostError:
        raise
    except Exception as error:
        if isinstance(error, OAuthError):
            reason = f" ({error.description})" if error.description else ""
            raise HostError(f"Cannot get an access token: {error}{reason}") from error
        if isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError):
            data = f" ({compact(error.data)})" if error.data else ""
            raise HostError(f"The server answered {error.code}: {error.message}{data}") from error
        # An upstream's name leaves out what looks like a secret, but any argument may be one.
        name = upstream_for(target if isinstance(target, str) else target[:1], Config()) or target
        raise HostError(f"No answer from {name}: {describe(error)}. Check that it serves MCP.") from error


async def advertised(client: Client) -> dict[str, Any]:
    capabilities = sdk.dump_result(client.server_capabilities)
    return {
        "serverInfo": client.server_info and sdk.dump_result(client.server_info),
        "protocolVersion": client.protocol_version,
        "instructions": client.instructions,
        "capabilities": capabilities,
        "extensions": capabilities.get("extensions", {}),
    }


async def request(client: Client, method: str, params: dict[str, Any]) -> dict[str, Any]:
    if (
        method != "tools/call"
        or not isinstance(params.get("name"), str)
        or params.keys() - {"name", "arguments", "_meta"}
    ):
        return await client.call(method, params, progress_callback=_show_progress)
    # Only this way are a tool's headers sent, and results that a client half claims resolved.
    arguments, meta = params.get("arguments"), params.get("_meta")
    result = await client.call_tool(params["name"], arguments, progress_callback=_show_progress, meta=meta)
    return result.model_dump(by_alias=True, mode="json", exclude_unset=True)


async def _show_progress(progress: float, total: float | None, message: str | None) -> None:
    print_text(f"[{progress:g}{f'/{total:g}' if total else ''}] {message or ''}".rstrip(), err=True)
