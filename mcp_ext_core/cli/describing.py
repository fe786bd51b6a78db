"""What `show` says of an extension, read from its code."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from mcp.server import MethodBinding
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_json

from mcp_ext_core.dispatch.loading import import_entry, load_alone
from mcp_ext_core.dispatch.parts import Parts
from mcp_ext_core.errors import describe
from mcp_ext_core.extension.binding import TypedHandler
from mcp_ext_core.registry.config import Config
from mcp_ext_core.registry.entry import Entry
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
    facts: dict[str, Any] = {**entry.as_json(), "summary": entry.summary, "critical": entry.critical}
    facts["entry_point"] = entry.entry_point
    if entry.status == "failed" and _is_imported(entry):  # It may have failed for want of an option.
        with suppress(Exception):
            facts["options"] = list(_options(import_entry(entry)))
    for parts in roster.active:
        if parts.entry.id == identifier:
            try:
                facts |= _contributions(parts)
            except Exception as error:
                facts |= {"status": "failed", "reason": describe(error)}
    return facts


def _is_imported(entry: Entry) -> bool:
    return (entry.entry_point or "").partition(":")[0].strip() in sys.modules


def _contributions(parts: Parts) -> dict[str, Any]:
    return {
        "descriptor": parts.descriptor(),
        "requires": list(parts.extension.requires_extensions),
        "intercepts": [mark.method for mark, _ in parts.interceptors]
        + ["*"] * bool(parts.layers)
        + ["tools/call"] * parts.overrides("intercept_tool_call"),
        "tools": [tool.name for tool in parts.tools],
        "resources": [resource.uri for resource in parts.resources],
        "options": list(_options(type(parts.extension))),
        "methods": [_method(binding) for binding in parts.methods],
    }


def _options(cls: type) -> Iterator[dict[str, str]]:
    """The defaults only: what the user set may be a secret."""
    for name, field in cls.model_fields.items() if issubclass(cls, BaseModel) else ():
        yield {
            "name": field.alias or name,
            "type": inspect.formatannotation(field.annotation),
            "default": _default(field),
            "description": field.description or "",
        }


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default_factory not in (None, list, dict, set, tuple):
        return "computed"  # It may read a secret from the environment.
    return to_json(field.get_default(call_default_factory=True), fallback=repr).decode()


def _method(binding: MethodBinding) -> dict[str, str]:
    function = binding.handler.function if isinstance(binding.handler, TypedHandler) else binding.handler
    params = [
        f"{field.alias or name}{'' if field.is_required() else '?'}: {inspect.formatannotation(field.annotation)}"
        for name, field in binding.params_type.model_fields.items()
        if field.alias != "_meta"
    ]
    summary = inspect.cleandoc(function.__doc__ or "").partition("\n")[0]
    return {"name": binding.method, "params": ", ".join(params), "description": summary}
