"""Reads `_meta.ui`, which any server may have written."""

from collections.abc import Mapping
from typing import Any

from mcp.server.apps import Visibility


def ui_of(meta: Mapping[str, Any] | None) -> dict[str, Any]:
    ui = meta.get("ui") if meta else None
    return ui if isinstance(ui, dict) else {}


def is_visible_to(audience: Visibility, tool_meta: Mapping[str, Any] | None) -> bool:
    visibility = ui_of(tool_meta).get("visibility")
    return not isinstance(visibility, list) or audience in visibility
