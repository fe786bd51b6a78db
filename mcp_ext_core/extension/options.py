"""From a table of the config file to the object that it configures, and two kinds of option."""

import dataclasses
import inspect
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    ByteSize,
    Field,
    SecretStr,
    TypeAdapter,
    ValidationError,
)

from mcp_ext_core.errors import HostError, suggest
from mcp_ext_core.registry.config import with_home

Configured = TypeVar("Configured")

_UNITS = {
    "milliseconds": "ms|milliseconds?",
    "seconds": "s|secs?|seconds?",
    "minutes": "m|mins?|minutes?",
    "hours": "h|hrs?|hours?",
    "days": "d|days?",
    "weeks": "w|weeks?",
}
_NUMBER = r"\d{1,12}(?:\.\d+)?"
_SIZE = re.compile(r"\s*[\d.]+\s*[a-zA-Z]*\s*")
"""pydantic reads only the start of a size, so "1,024 KB" would be one byte."""
_AMOUNT = re.compile(
    rf"({_NUMBER}) ?(?:{'|'.join(f'(?P<{unit}>{words})' for unit, words in _UNITS.items())})(?![a-z]) ?"
)


def _too_long_to_guess(key: SecretStr) -> SecretStr:
    if len(key) < 32:  # In hex, 128 bits.
        raise ValueError("it needs 32 characters or more. Make one with: openssl rand -hex 32")
    return key


SecretKey = Annotated[SecretStr, AfterValidator(_too_long_to_guess)]
Duration = Annotated[timedelta, Field(ge=timedelta(milliseconds=1), le=timedelta(days=3650))]


def configure(
    cls: type[Configured], options: Mapping[str, Any], folder: Path, *, beside: Collection[str] = ()
) -> Configured:
    """Construct a pydantic model, or call a plain class with keyword arguments. Paths start from `folder`.

    `beside` are keys of the same table that were taken out before, and that an unknown key may be a slip for.
    """
    try:
        if _is_model(cls):
            return cls(**_adapt_fields(cls, options, folder, "", beside))
        return cls(**_adapt_arguments(cls, options, folder, "", beside))
    except ValidationError as error:
        raise HostError(explain(error)) from None


def explain(error: ValidationError) -> str:
    """Say what is wrong where. The values are left out, since they may be secrets."""
    problems = error.errors(include_input=False, include_url=False)
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg'].removeprefix('Value error, ')}".removeprefix(": ")
        for problem in problems[:10]
    )


def _adapt_arguments(
    cls: type[Any], options: Mapping[str, Any], folder: Path, where: str, beside: Collection[str] = ()
) -> dict[str, Any]:
    parameters = inspect.signature(cls).parameters
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
        _check_keys(options, [*parameters, *beside], where)
    for name, parameter in parameters.items():
        variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if parameter.default is parameter.empty and not variadic and name not in options:
            raise HostError(f"{where}.{name}: Field required".removeprefix("."))
    hints = {}
    with suppress(NameError):  # A name that is imported for type checkers only.
        hints = get_type_hints(cls if dataclasses.is_dataclass(cls) else cls.__init__)
    return {key: _adapt(hints.get(key), value, folder, f"{where}.{key}") for key, value in options.items()}


def _adapt_fields(
    model: Any, options: Mapping[str, Any], folder: Path, where: str, beside: Collection[str] = ()
) -> dict[str, Any]:
    by_name = model.model_config.get("populate_by_name") or model.model_config.get("validate_by_name")
    hints: dict[Any, Any] = {}
    for name, field in model.model_fields.items():
        alias = field.validation_alias or name
        for key in [*(alias.choices if isinstance(alias, AliasChoices) else [alias]), *([name] if by_name else [])]:
            hints |= {key.path[0]: None} if isinstance(key, AliasPath) else {key: field.annotation}
    if model.model_config.get("extra") != "allow":
        _check_keys(options, [*hints, *beside], where)
    return {key: _adapt(hints.get(key), value, folder, f"{where}.{key}") for key, value in options.items()}


def _check_keys(given: Mapping[str, Any], known: Collection[str], where: str) -> None:
    for key in given:
        if key not in known:
            raise HostError(f"unknown key {f'{where}.{key}'.removeprefix('.')!r}. {suggest(key, known)}")


def _adapt(annotation: Any, value: Any, folder: Path, where: str) -> Any:
    """Read paths, durations and sizes as the annotation means them, at any depth, and refuse unknown keys."""
    kinds = list(_alternatives(annotation))
    if any(get_origin(kind) is Literal and value in get_args(kind) for kind in kinds):
        return value
    if isinstance(value, str) and str not in kinds:
        if Path in kinds and "://" not in value:
            return folder / with_home(value)
        if timedelta in kinds:
            return _duration(value, where)
    if isinstance(value, int | float) and timedelta in kinds and not {int, float, bool} & {*map(_class, kinds)}:
        return _duration(str(value), where)
    if ByteSize in kinds and str not in kinds and isinstance(value, str | bool) and not _SIZE.fullmatch(str(value)):
        raise HostError(f'{where.removeprefix(".")}: write a size as "64 MiB", "1.5 MB" or a number of bytes')
    fitting = [kind for kind in kinds if _is_filled_by(kind, value)]
    if len(fitting) != 1:
        return value
    [kind] = fitting
    if _is_model(kind):
        return _adapt_fields(kind, value, folder, where)
    if not (arguments := get_args(kind)):
        return _adapt_arguments(kind, value, folder, where)
    if isinstance(value, dict):
        return {key: _adapt(arguments[-1], item, folder, f"{where}.{key}") for key, item in value.items()}
    by_position = dict(enumerate(arguments)) if get_origin(kind) is tuple and ... not in arguments else {}
    return [
        _adapt(by_position.get(index, arguments[0]), item, folder, f"{where}.{index}")
        for index, item in enumerate(value)
    ]


def _is_filled_by(kind: Any, value: Any) -> bool:
    """Whether `kind` describes the parts of this table or list."""
    if not get_args(kind):
        return isinstance(value, dict) and (_is_model(kind) or dataclasses.is_dataclass(kind))
    return isinstance(value, dict if issubclass(_class(kind), Mapping) else list) and issubclass(_class(kind), Iterable)


def _class(kind: Any) -> type:
    return origin if inspect.isclass(origin := get_origin(kind) or kind) else object


def _alternatives(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Annotated:
        yield from _alternatives(get_args(annotation)[0])
    elif get_origin(annotation) in (Union, UnionType):
        for member in get_args(annotation):
            yield from _alternatives(member)
    else:
        yield annotation


def _is_model(kind: Any) -> bool:
    return get_origin(kind) is None and inspect.isclass(kind) and issubclass(kind, BaseModel)


def _duration(text: str, where: str) -> timedelta:
    spelled = text.strip()
    with suppress(OverflowError, ValidationError):
        if re.fullmatch(_NUMBER, spelled):
            return timedelta(seconds=float(spelled))
        if spelled.upper().startswith("P"):
            return TypeAdapter(timedelta).validate_python(spelled.upper())
        if spelled and not _AMOUNT.sub("", spelled := spelled.lower()):
            amounts = (timedelta(**{str(match.lastgroup): float(match[1])}) for match in _AMOUNT.finditer(spelled))
            return sum(amounts, timedelta())
    raise HostError(f'{where.removeprefix(".")}: write a duration as "90s", "1h30m", "PT1H" or a number of seconds')
