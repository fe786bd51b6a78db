"""Importing the server that `file.py[:name]` or `module:name` names."""

import functools
import importlib
import importlib.util
import inspect
import re
import shlex
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import anyio

from mcp_ext_core.backends.own_host import importing_a_target, refuse_if_written_in
from mcp_ext_core.errors import HostError, describe
from mcp_ext_core.registry.config import with_home
from mcp_ext_core.registry.metadata import distrust

_FILE = re.compile(r"(?P<file>.+\.py)(?::(?P<name>[\w.]+))?", re.DOTALL)
_MODULE = re.compile(r"(?P<module>\w[\w.]*):(?P<name>[^\W\d][\w.]*)")
_USUAL_NAMES = ("mcp", "server", "app")


def distrust_folder_of(target: object) -> None:
    if isinstance(target, str | Path) and (match := _FILE.fullmatch(str(target))):
        distrust(with_home(match["file"]).resolve().parent)


def import_server(target: str, folder: Path, is_server: Callable[[object], bool]) -> Any:
    if match := _FILE.fullmatch(target):
        if not (file := (folder / with_home(match["file"])).resolve()).is_file():
            raise HostError(f"There is no file {file}. Check the path.")
        load, arguments = functools.partial(_import_file, file), [str(file)]
    elif match := _MODULE.fullmatch(target):
        load, arguments = functools.partial(_import_module, match["module"], folder), ["-m", match["module"]]
    else:
        raise HostError(f"{target!r} is not a target. Write file.py[:name], module:name, a URL, or -- COMMAND.")
    own_arguments, sys.argv = sys.argv, arguments[-1:]  # A target that parses its command line must not get ours.
    try:
        with importing_a_target(arguments):
            with _not_serving(is_server):
                module = load()
            refuse_if_written_in(module)
            return _named(module, match["name"], is_server) if match["name"] else _only_server(module, is_server)
    except HostError:
        raise
    except (Exception, SystemExit) as error:
        raise HostError(
            f"Cannot import {target}: {describe(error)}{_place(error)}\n"
            "If it needs other packages or another SDK version, serve it from its own environment:\n"
            f"  mcp-ext serve -- {shlex.join(['/path/to/its/python', *arguments])}"
        ) from error
    finally:
        sys.argv = own_arguments


@contextmanager
def _not_serving(is_server: Callable[[object], bool]) -> Iterator[None]:
    """Skip a `server.run()` that no `if __name__ == "__main__"` guards: it would serve without the extensions."""
    run = anyio.run

    def run_unless_a_server_calls(*args: Any, **kwargs: Any) -> Any:
        return None if is_server(sys._getframe(1).f_locals.get("self")) else run(*args, **kwargs)

    anyio.run = run_unless_a_server_calls  # type: ignore[assignment]
    try:
        yield
    finally:
        anyio.run = run


def _place(error: BaseException) -> str:
    """Where the target's code failed. The frames of libraries and of the import machinery say little."""
    others = ("<frozen", __file__, sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(others)]
    return f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""


def _import_file(file: Path) -> ModuleType:
    distrust(file.parent)
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))  # As `python file.py` does, so that it finds the modules beside it.
    name = file.stem
    while name in sys.modules:
        name += "_"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None
    assert spec.loader is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import_module(name: str, folder: Path) -> ModuleType:
    distrust(folder)
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    return importlib.import_module(name)


def _named(module: ModuleType, name: str, is_server: Callable[[object], bool]) -> Any:
    try:
        found = functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        servers = ", ".join(key for key, value in vars(module).items() if is_server(value)) or "none"
        raise HostError(f"{module.__file__} has no {name!r}. The servers in it: {servers}.") from None
    server = found() if inspect.isfunction(found) else found
    if not is_server(server):
        raise HostError(f"{name} in {module.__file__} is a {type(server).__name__}. Name an MCP server instead.")
    return server


def _only_server(module: ModuleType, is_server: Callable[[object], bool]) -> Any:
    servers = {name: value for name, value in vars(module).items() if is_server(value)}
    usual = {name: value for name, value in servers.items() if name in _USUAL_NAMES}
    if len(distinct := {id(value): value for value in (usual or servers).values()}) == 1:
        return distinct.popitem()[1]
    found = f"several servers ({', '.join(servers)})" if servers else "no MCP server at its top level"
    raise HostError(f"{module.__file__} has {found}. Name one, or a function that makes it: {module.__file__}:NAME")
