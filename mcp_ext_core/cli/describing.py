"""What `show` says of an extension, read from its code."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from mcp_ext_core.cli.signatures import describe_method, first_line, options_of
from mcp_ext_core.dispatch.loading import import_entry, load_alone
from mcp_ext_core.dispatch.parts import Parts
from mcp_ext_core.errors import describe
from mcp_ext_core.registry.config import Config
from mcp_ext_core.registry.entry import as_listed, module_of
from mcp_ext_core.registry.names import not_installed, resolve_id
from mcp_ext_core.registry.selection import select


def describe_extension(typed: str, config_path: str | None, enable: list[str], disable: list[str]) -> dict[str, Any]:
    """All that is on is loaded, since a conflict shows only then. One that is off is never imported."""
    config = Config.load(config_path)
    entries = select(config, enable=enable, disable=disable)
    identifier = resolve_id(typed, entries)
    roster = load_alone(entries, config)
    same_id = [entry for entry in (*roster.entries, *entries) if entry.id == identifier]
    if not same_id:
        raise not_installed(typed, entries)
    entry = next((entry for entry in same_id if entry.status != "disabled"), same_id[0])
    summary = None if entry.bundled else entry.summary  # A bundled one has the host's.
    facts: dict[str, Any] = {**as_listed(entry), "summary": summary, "critical": entry.critical}
    facts["entry_point"] = entry.entry_point
    if entry.status == "failed" and module_of(entry) in sys.modules:  # It may have failed for want of an option.
        with suppress(Exception):
            facts["options"] = list(options_of(import_entry(entry)))
    for parts in roster.active:
        if parts.entry.id == identifier:
            try:
                facts |= _contributions(parts, roster.active)
            except Exception as error:
                facts |= {"status": "failed", "reason": describe(error)}
    return facts


def _contributions(parts: Parts, active: Sequence[Parts]) -> dict[str, Any]:
    cls = type(parts.extension)
    return {
        "summary": first_line(cls.__doc__) or parts.entry.summary,
        "descriptor": parts.descriptor(),
        "order": [other.entry.id for other in active],
        "requires": list(parts.extension.requires_extensions),
        "intercepts": [mark.method + f" ({mark.stage})" * (mark.stage != "guard") for mark, _ in parts.interceptors]
        + ["*"] * bool(parts.layers)
        + ["tools/call"] * parts.overrides("intercept_tool_call"),
        "tools": [tool.name for tool in parts.tools],
        "resources": [resource.uri for resource in parts.resources],
        "options": list(options_of(cls)),
        "methods": [describe_method(binding) for binding in parts.methods],
    }
