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
    """A `Host(server)` that is only served adds nothing to what we serve. Any other `Host` may."""
    nodes = list(ast.walk(tree))
    spellings: set[str] = set()
    used: list[ast.expr] = []
    served = _only_served(nodes)
    for node in nodes:
        match node:
            case ast.ImportFrom(module="mcp_ext_core" | "mcp_ext_core.host", names=names):
                spellings |= {name.asname or "Host" for name in names if name.name in ("Host", "*")}
            case ast.alias(name="mcp_ext_core" | "mcp_ext_core.host" as module, asname=alias):
                spellings.add(f"{alias or module}.Host")
            case ast.Call() if node.keywords or node not in served:
                used.append(node.func)
            case ast.ClassDef():
                used += node.bases
    return any(ast.unparse(callee) in spellings for callee in used)


def _only_served(nodes: list[ast.AST]) -> set[ast.expr]:
    """The expressions of which only `run` or `asgi` is taken, directly or through a variable."""
    served = {node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr in ("run", "asgi")}
    reads = {node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    variables = {read.id for read in reads & served} - {read.id for read in reads - served}
    for node in nodes:
        match node:
            case ast.Assign(targets=[ast.Name(id=variable)]) if variable in variables:
                served.add(node.value)
    return served
