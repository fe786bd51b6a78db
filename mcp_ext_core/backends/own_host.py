"""Refusing a target that sets up a `Host` of its own. We take only its server, so its guards would be lost."""

import ast
import inspect
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from types import ModuleType

from mcp_ext_core.errors import HostError

_importing: ContextVar[list[str] | None] = ContextVar("importing", default=None)


@contextmanager
def importing_a_target(arguments: list[str]) -> Iterator[None]:
    """`arguments` are those with which `python` would run it."""
    token = _importing.set(arguments)
    try:
        yield
    finally:
        _importing.reset(token)


def refuse_inside_a_target() -> None:
    if arguments := _importing.get():
        raise HostError(
            f"{arguments[-1]} sets up a Host of its own, which serving it from here would bypass. "
            f"Run it as it is, or name it as a command: -- {shlex.join(['python', *arguments])}"
        )


def refuse_if_written_in(module: ModuleType) -> None:
    """An import does not run what is under `if __name__ == "__main__"`, so only the source tells."""
    with suppress(OSError, TypeError):  # It has no source.
        if "mcp_ext_core" in (source := inspect.getsource(module)) and _sets_up_a_host(ast.parse(source)):
            refuse_inside_a_target()


def _sets_up_a_host(tree: ast.Module) -> bool:
    """`Host(server).run()` and `Host(server).asgi()` add nothing to what we serve. Any other `Host` may."""
    spellings: set[str] = set()
    calls: list[ast.Call] = []
    plain: list[ast.Call] = []
    for node in ast.walk(tree):
        match node:
            case ast.ImportFrom(module="mcp_ext_core", names=names):
                spellings |= {name.asname or "Host" for name in names if name.name in ("Host", "*")}
            case ast.alias(name="mcp_ext_core" as package, asname=alias):
                spellings.add(f"{alias or package}.Host")
            case ast.Attribute(value=ast.Call(keywords=[]) as call, attr="run" | "asgi"):
                plain.append(call)
            case ast.Call():
                calls.append(node)
    return any(ast.unparse(call.func) in spellings for call in {*calls} - {*plain})
