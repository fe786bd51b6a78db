"""What `show` says of an extension, read from its code."""

import inspect
from collections.abc import Iterator
from typing import Any

from mcp.server import MethodBinding
from pydantic import BaseModel
from pydantic_core import to_json

from mcp_ext_core.dispatch.loading import load
from mcp_ext_core.dispatch.parts import Parts
from mcp_ext_core.dispatch.services import HostServices
from mcp_ext_core.errors import describe
from mcp_ext_core.extension.binding import TypedHandler
from mcp_ext_core.registry.config import Config
from mcp_ext_core.registry.hooks import Hooks
from mcp_ext_core.registry.names import not_installed, resolve_id
from mcp_ext_core.registry.selection import select


def describe_extension(typed: str, config_path: str | None) -> dict[str, Any]:
    """All that is on is loaded, since a conflict shows only then. One that is off is never imported."""
    config = Config.load(config_path)
    entries = select(config)
    identifier = resolve_id(typed, entries)
    roster = load(entries, config, hooks := Hooks(), HostServices(hooks), {})
    same_id = [entry for entry in (*roster.entries, *entries) if entry.id == identifier]
    if not same_id:
        raise not_installed(typed, entries)
    entry = next((entry for entry in same_id if entry.status != "disabled"), same_id[0])
    facts: dict[str, Any] = {**entry.as_json(), "summary": entry.summary, "critical": entry.critical}
    facts["entry_point"] = entry.entry_point
    for parts in roster.active:
        if parts.entry.id == identifier:
            try:
                facts |= _contributions(parts)
            except Exception as error:
                facts |= {"status": "failed", "reason": describe(error)}
    return facts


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
        default = "required"
        if not field.is_required():
            default = to_json(field.get_default(call_default_factory=True, validated_data={}), fallback=repr).decode()
        kind = inspect.formatannotation(field.annotation)
        yield {"name": field.alias or name, "type": kind, "default": default, "description": field.description or ""}


def _method(binding: MethodBinding) -> dict[str, str]:
    function = binding.handler.function if isinstance(binding.handler, TypedHandler) else binding.handler
    params = [
        f"{field.alias or name}{'' if field.is_required() else '?'}: {inspect.formatannotation(field.annotation)}"
        for name, field in binding.params_type.model_fields.items()
        if field.alias != "_meta"
    ]
    summary = inspect.cleandoc(function.__doc__ or "").partition("\n")[0]
    return {"name": binding.method, "params": ", ".join(params), "description": summary}
