"""An extension's options and methods, as `show` lists them."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any, get_type_hints

from mcp.server import MethodBinding
from pydantic import BaseModel, PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import to_json

from mcp_ext_core import sdk
from mcp_ext_core.extension.binding import TypedHandler


def options_of(cls: type) -> Iterator[dict[str, str]]:
    """The defaults only: what the user set may be a secret."""
    docstrings = _attribute_docstrings(cls)
    for name, field in (cls.model_fields if issubclass(cls, BaseModel) else _keyword_fields(cls)).items():
        yield {
            "name": field.alias or name,
            "type": _type_name(field.annotation),
            "default": _default(field),
            "description": field.description or docstrings.get(name, ""),
        }


def describe_method(binding: MethodBinding) -> dict[str, Any]:
    function: Any = binding.handler
    result = binding.declaration.result_type if isinstance(binding, sdk.DeclaredBinding) else Any
    if isinstance(function, TypedHandler):
        function = function.function
        result = result and get_type_hints(function).get("return", Any)
    return {
        "name": binding.method,
        "params": _fields(binding.params_type),
        "result": f"{{{_fields(result)}}}" if _is_model(result) else _type_name(result),
        "description": first_line(function.__doc__),
        "params_schema": _schema(binding.params_type),
        "result_schema": result and _schema(result),
    }


def first_line(docstring: str | None) -> str:
    return inspect.cleandoc(docstring or "").partition("\n")[0]


def _keyword_fields(cls: type) -> dict[str, FieldInfo]:
    """A plain SDK class gets its options as keyword arguments."""
    return {
        name: FieldInfo(
            annotation=Any if parameter.annotation is parameter.empty else parameter.annotation,
            default=... if parameter.default is parameter.empty else parameter.default,
        )
        for name, parameter in inspect.signature(cls).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }


def _attribute_docstrings(cls: type) -> dict[str, str]:
    """pydantic can read these too, but only as the class is defined, which every start would pay for."""
    found = {}
    for base in reversed(cls.__mro__):
        with suppress(OSError, TypeError, SyntaxError):  # It has no source.
            definition: Any = ast.parse(textwrap.dedent(inspect.getsource(base))).body[0]
            for pair in pairwise(definition.body):
                match pair:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                        found[name] = inspect.cleandoc(text)
    return found


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default_factory not in (None, list, dict, set, tuple):
        return "computed"  # It may read a secret from the environment.
    return to_json(field.get_default(call_default_factory=True), fallback=repr).decode()


def _fields(model: Any) -> str:
    return ", ".join(
        f"{field.alias or name}{'' if field.is_required() else '?'}: {_type_name(field.annotation)}"
        for name, field in model.model_fields.items()
        if field.alias != "_meta"
    )


def _type_name(annotation: Any) -> str:
    annotation = None if annotation is type(None) else annotation
    written = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return re.sub(r"('[^']*')|\b(?:[A-Za-z_]\w*\.)+(?=\w)", r"\1", written)  # Drops modules, but not from literals.


def _schema(annotation: Any) -> dict[str, Any] | None:
    with suppress(PydanticUserError):  # Not every type has one.
        return TypeAdapter(annotation).json_schema()
    return None


def _is_model(annotation: Any) -> bool:
    return hasattr(annotation, "model_fields")
