"""The errors of SEP-2053."""

from collections.abc import Collection, Mapping
from typing import Any

from mcp import MCPError
from mcp_types import INVALID_PARAMS, METHOD_NOT_FOUND

from mcp_ext_plugins.variants.protocol import INVALID_VARIANT

_RESOURCE_NOT_FOUND = -32002
"""Up to 2025-11-25."""
UNRESOLVED = (INVALID_PARAMS, METHOD_NOT_FOUND, _RESOURCE_NOT_FOUND)


def not_supported() -> MCPError:
    return MCPError(INVALID_PARAMS, "Server variants not supported")


def invalid_variant(requested: object, available: Collection[str]) -> MCPError:
    data = {"requestedVariant": requested} | ({"availableVariants": list(available)} if available else {})
    return MCPError(INVALID_PARAMS, INVALID_VARIANT, data)


def unknown(kind: str, name: object, variant_id: str) -> MCPError:
    """The hint is the same whether or not another variant has it, so it gives no hidden one away."""
    data = {"hint": f"This {kind} may be available in other variants"} | ({"uri": name} if kind == "resource" else {})
    return MCPError(INVALID_PARAMS, f"Unknown {kind}: {name}", {**data, "activeVariant": variant_id})


def says_unknown_tool(result: Mapping[str, Any], name: str) -> bool:
    """The Python and TypeScript SDKs and FastMCP report an unknown tool as a result, each in its own words."""
    wordings = (f"Unknown tool: {name}", f"MCP error -32602: Tool {name} not found", f"Unknown tool: {name!r}")
    match result.get("content"):
        case [{"text": text}]:
            return text in wordings
    return False


def in_variant(error: MCPError, variant_id: str) -> MCPError:
    """Tell a client whose request did not resolve where it was looked up."""
    if error.code not in UNRESOLVED:
        return error
    data = error.data if isinstance(error.data, dict) else {"detail": error.data} if error.data else {}
    return MCPError(error.code, error.message, {**data, "activeVariant": variant_id})
