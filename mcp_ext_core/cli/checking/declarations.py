"""The checks of what a loaded extension declares."""

import json
import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from mcp_types.methods import MONOLITH_NOTIFICATIONS, MONOLITH_REQUESTS
from pydantic import BaseModel, PydanticUserError, SecretStr, TypeAdapter, ValidationError

from mcp_ext_core.cli.checking.findings import Finding
from mcp_ext_core.dispatch.parts import Parts
from mcp_ext_core.extension.base import Extension
from mcp_ext_core.extension.options import explain
from mcp_ext_core.registry.ids import is_reserved

_SECRET_NAME = re.compile(r"(secret|token|password|api_?key|private_key)$", re.IGNORECASE)
_SHORTEST_SECRET = 8
"""A shorter value may be part of another text by chance."""


def check(parts: Parts, requires_host: bool) -> Iterator[Finding]:
    if isinstance(parts.extension, Extension) and not requires_host:
        yield Finding("packaging", 'imports mcp-ext without requiring it. Add "mcp-ext" to `dependencies`', "warning")
    yield from _check_defaults(type(parts.extension))
    yield from _check_methods(parts)
    yield from _check_interceptors(parts)


def _check_defaults(cls: type) -> Iterator[Finding]:
    """pydantic validates only the values that are given."""
    for name, field in cls.model_fields.items() if issubclass(cls, BaseModel) else ():
        if field.is_required() or field.default_factory:
            continue
        try:
            TypeAdapter(field.rebuild_annotation()).validate_python(field.default)
        except PydanticUserError:  # A type that pydantic knows only inside the model.
            continue
        except ValidationError as error:
            problem = f"has a default for {name} that its type refuses ({explain(error)})"
            yield Finding("options", f"{problem}. Correct one of the two", "warning")


def check_for_secrets(extension: object, descriptor: dict[str, Any] | None) -> Iterator[Finding]:
    advertised = json.dumps(descriptor)
    for name, value in vars(extension).items():
        is_secret = isinstance(value, SecretStr) or _SECRET_NAME.search(name)
        text = value.get_secret_value() if isinstance(value, SecretStr) else value
        if not (is_secret and isinstance(text, str) and text):
            continue
        quoted = json.dumps(text)
        if (quoted if len(text) < _SHORTEST_SECRET else quoted[1:-1]) in advertised:
            yield Finding("descriptor", f"advertises the value of {name} to clients. Leave it out of settings()")


def _check_methods(parts: Parts) -> Iterator[Finding]:
    identifier = parts.entry.id
    for binding in parts.methods:
        if identifier.partition("/")[0] not in binding.method and not is_reserved(identifier):
            problem = f"has the method {binding.method}, a name that others may take too"
            yield Finding("names", f"{problem}. Start it with {identifier}/", "warning")
        for name, field in binding.params_type.model_fields.items():
            if field.annotation is Any:
                problem = f"takes any value for {field.alias or name} in {binding.method}"
                yield Finding("params", f"{problem}. Annotate it; JsonValue stands for any JSON", "warning")


def _check_interceptors(parts: Parts) -> Iterator[Finding]:
    """Any name may be some server's own method, so the host accepts a slip, and that guard then guards nothing."""
    core = {*MONOLITH_REQUESTS, *MONOLITH_NOTIFICATIONS}
    for method in sorted({mark.method for mark, _ in parts.interceptors} - core):
        for meant in get_close_matches(method.lower(), core, n=1, cutoff=0.88):
            yield Finding(
                "names", f'intercepts "{method}", which may never be sent. Did you mean "{meant}"?', "warning"
            )
