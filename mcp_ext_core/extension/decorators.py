"""The decorators that mark an extension's functions as methods, notification handlers and interceptors."""

import inspect
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, TypeVar, get_args

from mcp_types.methods import MONOLITH_NOTIFICATIONS, MONOLITH_REQUESTS

Function = TypeVar("Function", bound=Callable[..., Any])
Stage = Literal["front", "watch", "guard", "route"]
EVERY_METHOD = "*"
_MARKS = "__mcp_ext_marks__"


@dataclass(frozen=True)
class Handles:
    name: str
    is_notification: bool = False
    name_param: str | None = None
    protocol_versions: frozenset[str] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise TypeError('Give the method its name on the wire, as in @method("com.example/hello/greet")')
        if self.name in MONOLITH_REQUESTS or self.name in MONOLITH_NOTIFICATIONS:
            raise ValueError(f'{self.name} belongs to the core protocol. To wrap it, use @intercept("{self.name}")')


@dataclass(frozen=True)
class Intercepts:
    method: str
    stage: Stage = "guard"
    tools: Callable[[Any], Collection[str]] | None = None


@dataclass(frozen=True)
class OnTools:
    """An interceptor of some tools' calls. It checks for itself, since an outer one may rename the tool."""

    names: frozenset[str]
    function: Callable[..., Any]

    async def __call__(self, ctx: Any, call_next: Any) -> Any:
        return await (self.function(ctx, call_next) if ctx.params["name"] in self.names else call_next(ctx))


def method(
    name: str, *, name_param: str | None = None, protocol_versions: Collection[str] | None = None
) -> Callable[[Function], Function]:
    """Answer the request `name`. Params and result are validated from the function's annotations.

    Args:
        name_param: The param that HTTP clients must repeat in the `Mcp-Name` header.
        protocol_versions: The versions in which the method exists; by default, all.
    """
    return _marking(Handles(name, False, name_param, frozenset(protocol_versions) if protocol_versions else None))


def notification(name: str) -> Callable[[Function], Function]:
    """Receive the client's notification `name`. Params are validated from the function's annotations."""
    return _marking(Handles(name, is_notification=True))


def intercept(
    *methods: str, stage: Stage = "guard", tools: Callable[[Any], Collection[str]] | None = None
) -> Callable[[Function], Function]:
    """Run `async (ctx, call_next)` around each message of these methods, or of every method for `"*"`.

    Args:
        stage: `"front"` runs outside all guards, the target's own included, to split a call off.
            `"watch"` runs next, to record what any guard decides.
            `"route"` runs inside the guards, to choose what answers.
        tools: Given the extension, names the only tools whose calls to intercept. Other calls then cost nothing.
    """
    if not methods or not all(isinstance(name, str) for name in methods):
        raise TypeError('Name the methods to intercept, as in @intercept("tools/call") or @intercept("*")')
    if patterns := [name for name in methods if EVERY_METHOD in name and name != EVERY_METHOD]:
        raise ValueError(f'{patterns[0]} would match nothing. Name each method, or use "*" and look at ctx.method')
    if stage not in get_args(Stage):
        raise ValueError(f"stage must be one of {', '.join(get_args(Stage))}, not {stage!r}")
    if tools and methods != ("tools/call",):
        raise TypeError('`tools` goes with one method only: @intercept("tools/call", tools=...)')
    names = [EVERY_METHOD] if EVERY_METHOD in methods else dict.fromkeys(methods)
    mark = _marking(*(Intercepts(name, stage, tools) for name in names))

    def decorate(function: Function) -> Function:
        if not inspect.iscoroutinefunction(function):
            raise TypeError(f"{function.__qualname__} must await call_next, so define it with `async def`")
        return mark(function)

    return decorate


def _marking(*marks: Handles | Intercepts) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        setattr(function, _MARKS, (*getattr(function, _MARKS, ()), *marks))
        return function

    return decorate


Mark = TypeVar("Mark", Handles, Intercepts)


def marked(extension: object, kind: type[Mark]) -> Iterator[tuple[Mark, Callable[..., Any]]]:
    """Each mark with its bound function, in order of definition. An override keeps the marks that it inherits."""
    marks: dict[str, tuple[Handles | Intercepts, ...]] = {}
    for cls in reversed(type(extension).__mro__):
        marks |= _marks_defined_in(cls)
    for name, found in marks.items():
        for mark in found:
            if isinstance(mark, kind):
                function = getattr(extension, name)
                if isinstance(mark, Intercepts) and mark.tools:
                    function = OnTools(frozenset(mark.tools(extension)), function)
                yield mark, function


@lru_cache  # All extensions share pydantic's large base class.
def _marks_defined_in(cls: type) -> dict[str, tuple[Handles | Intercepts, ...]]:
    marks = {}
    for name, value in vars(cls).items():
        function = value.__func__ if isinstance(value, staticmethod | classmethod) else value
        if inspect.isfunction(function) and hasattr(function, _MARKS):
            marks[name] = getattr(function, _MARKS)
    return marks
