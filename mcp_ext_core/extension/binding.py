"""From an annotated function to the SDK's `MethodBinding`."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, get_origin, get_type_hints

import anyio.to_thread
from mcp import Method
from mcp.server import MethodBinding, ServerRequestContext
from pydantic import BaseModel, ConfigDict, TypeAdapter, create_model, model_validator
from pydantic_core import from_json

from mcp_ext_core import sdk
from mcp_ext_core.extension.context import Context
from mcp_ext_core.extension.decorators import Handles


class _AnyObject(BaseModel):
    model_config = ConfigDict(extra="allow")


class TypedHandler:
    """Calls a function with validated params, and validates what it returns."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        parameters = dict(inspect.signature(function).parameters)
        self._wants_ctx = parameters.pop("ctx", None) is not None
        hints = _hints(function)
        if misnamed := [name for name in parameters if get_origin(hints.get(name)) is ServerRequestContext]:
            raise TypeError(f"The request context is passed by name. Rename the parameter {misnamed[0]} to ctx")
        for parameter in parameters.values():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"The parameter {parameter} cannot be filled by name. Declare each param on its own")
        whole = hints.get("params", dict) if list(parameters) == ["params"] else None
        self._wants_dict = (get_origin(whole) or whole) in (dict, Mapping, Any)
        self._wants_model = inspect.isclass(whole) and issubclass(whole, BaseModel)
        self.params_type: type[BaseModel]
        if self._wants_model:
            self.params_type = _ignoring_meta(hints["params"])
        else:
            self.params_type = _AnyObject if self._wants_dict else _params_model(parameters, hints)
        self.result_type: TypeAdapter[Any] = TypeAdapter(hints.get("return", Any))
        self._call: Callable[..., Awaitable[Any]] = function if _is_async(function) else self._call_in_thread

    async def __call__(self, ctx: Context, params: BaseModel) -> dict[str, Any]:
        arguments: dict[str, Any]
        if self._wants_model or self._wants_dict:
            arguments = {"params": params if self._wants_model else _without_meta(params.model_extra)}
        else:
            arguments = {key[1:]: item for key, item in vars(params).items()}
        if self._wants_ctx:
            arguments["ctx"] = ctx
        returned = await self._call(**arguments)
        if ctx.request_id is None:
            return {}
        returned = self.result_type.validate_python(returned)
        # Going through JSON text finds what cannot be sent while this request alone can still be failed.
        result = from_json(self.result_type.dump_json(returned, by_alias=True))
        if isinstance(returned, BaseModel):
            sdk.remove_default_nulls(returned, result)
        if result is not None and not isinstance(result, dict):
            raise TypeError(f"{ctx.method} returned {type(returned).__name__}, but an MCP result is a JSON object")
        return result or {}

    async def _call_in_thread(self, **arguments: Any) -> Any:
        returned = await anyio.to_thread.run_sync(partial(self.function, **arguments))
        return await returned if inspect.isawaitable(returned) else returned  # A lambda or decorator hid `async def`.


def bind(handles: Handles, function: Callable[..., Any]) -> MethodBinding:
    handler = TypedHandler(function)
    if not handles.is_notification and handles.name_param is None:
        return MethodBinding(handles.name, handler.params_type, handler, handles.protocol_versions)
    result_type = None if handles.is_notification else _AnyObject
    declared: Method[Any, Any] = Method(handles.name, handler.params_type, result_type, name_param=handles.name_param)
    return declared.server_binding(handler, protocol_versions=handles.protocol_versions)


def _is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _hints(function: Callable[..., Any]) -> dict[str, Any]:
    if isinstance(function, partial):
        return _hints(function.func)
    return get_type_hints(function if inspect.isroutine(function) else type(function).__call__, include_extras=True)


def _ignoring_meta(model: type[BaseModel]) -> type[BaseModel]:
    """From 2026-07-28 every request has `_meta`, so a model that forbids unknown keys would refuse them all."""
    has_meta = any("_meta" in (field.alias, field.validation_alias) for field in model.model_fields.values())
    if has_meta or model.model_config.get("extra") != "forbid":
        return model
    validators: dict[str, Any] = {"_drop_meta": model_validator(mode="before")(staticmethod(_without_meta))}
    return create_model(model.__name__, __base__=model, __validators__=validators)


def _without_meta(params: Any) -> Any:
    return {key: item for key, item in params.items() if key != "_meta"} if isinstance(params, dict) else params


def _params_model(parameters: dict[str, inspect.Parameter], hints: dict[str, Any]) -> type[BaseModel]:
    fields: dict[str, Any] = {}
    for name, parameter in parameters.items():
        # The prefix keeps a param such as `schema` or `_meta` clear of the names that pydantic reserves.
        fields[f"P{name}"] = (hints.get(name, Any), ... if parameter.default is parameter.empty else parameter.default)
    config = ConfigDict(alias_generator=lambda name: name[1:].removesuffix("_"))
    return create_model("Params", __config__=config, **fields)
