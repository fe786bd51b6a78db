"""The private names of the SDK and of FastMCP that we depend on. After an upgrade, these tests say which one moved.

`mcp_ext_core.sdk` is read as text wherever that will do, since one missing name makes it impossible to import.
"""

import ast
import inspect
import re
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest
from fastmcp import FastMCP
from fastmcp.server.providers import Provider
from mcp import Client, ServerSession
from mcp.server import Extension, MCPServer, Server, ServerRequestContext, apply_extensions
from mcp.server.connection import Connection
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from mcp.server.runner import ServerRunner

ROOT = Path(__file__).parents[1]
SDK_PY = ROOT / "mcp_ext_core" / "sdk.py"
LIBRARIES = ("mcp", "mcp_types", "fastmcp")


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def imports(tree):
    """The dotted path of all that is imported from the libraries, by the name that it gets."""
    found = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            found |= {alias.asname or alias.name: prefix + alias.name for alias in node.names}
    return {name: path for name, path in found.items() if path.partition(".")[0] in LIBRARIES}


def private_imports(tree):
    return sorted(path for path in imports(tree).values() if any(map(is_private, path.split("."))))


def private_attributes(tree, except_of=("sys", "os", "threading")):
    """Those that are reached with a dot, passed as a keyword or named to `getattr`."""
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ast.Name(owner)) if owner in except_of:
                pass
            case ast.Attribute(attr=name) | ast.keyword(arg=str(name)):
                names.add(name)
            case ast.Call(func=ast.Name("getattr" | "setattr" | "hasattr"), args=[_, ast.Constant(str(name)), *_]):
                names.add(name)
    return set(filter(is_private, names)) - {"_meta"}  # That one is the protocol's.


def resolve(path):
    module, _, name = path.rpartition(".")
    return getattr(import_module(module), name)


SDK_TREE = ast.parse(SDK_PY.read_text(encoding="utf-8"))


@pytest.mark.parametrize("path", private_imports(SDK_TREE))
def test_a_private_import_is_where_we_look_for_it(path):
    assert callable(resolve(path))


class Guarding(Extension):
    identifier = "com.example/guarding"

    async def intercept_tool_call(self, params, ctx, call_next):
        return await call_next(ctx)


class Layered(Extension):
    identifier = "com.example/layered"

    def middleware_layers(self):
        return [lambda ctx, call_next: call_next(ctx)]


def connection():
    return Connection.from_envelope("2026-07-28", None, None)


def session():
    return ServerSession("channel", connection())


def parameters(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


def applied(extension):
    server = Server("low")
    apply_extensions(server, [extension])
    return server


def remembers_a_callback():
    stack = connection().exit_stack
    before = bool(stack._exit_callbacks)
    stack.callback(print)
    return not before and bool(stack._exit_callbacks)


def keeps_its_extensions():
    wrappers = applied(extension := Guarding())._handler_wrappers
    [startup] = [wrapper for wrapper in wrappers if isinstance(wrapper, resolve("mcp.server._extensions._Startup"))]
    return list(startup._extensions) == [extension]


def keeps_its_security():
    security = RequestStateSecurity.ephemeral()
    return RequestStateBoundary(security, default_audience=None)._security is security


ATTRIBUTES = {
    "_connection": lambda: isinstance(session()._connection, Connection),
    "_exit_callbacks": remembers_a_callback,
    "_extension_states": lambda: "_extension_states" in parameters(ServerRequestContext),
    "_extensions": keeps_its_extensions,
    "_handler_wrappers": lambda: len(applied(Layered())._handler_wrappers) > len(Server("low")._handler_wrappers),
    "_layers": lambda: list(session()._layers) == [],
    "_lowlevel_server": lambda: isinstance(MCPServer("high", log_level=None)._lowlevel_server, Server),
    "_make_context": lambda: callable(ServerRunner._make_context),
    "_mcp_server": lambda: isinstance(FastMCP("fast")._mcp_server, Server),
    "_notify_raw": lambda: parameters(ServerSession._notify_raw) == ["channel", "method", "params"],
    "_on_notify": lambda: parameters(ServerRunner._on_notify) == ["dctx", "method", "params"],
    "_on_request": lambda: parameters(ServerRunner._on_request) == ["dctx", "method", "params"],
    "_request_outbound": lambda: session()._request_outbound == "channel",
    "_security": keeps_its_security,
    "_serialize": lambda: parameters(ServerRunner._serialize) == ["method", "version", "result"],
    "_validate_task_extension_registered": lambda: parameters(FastMCP._validate_task_extension_registered) == [],
    "_wrap": lambda: parameters(ServerRunner._wrap) == ["handler"],
}


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_a_private_attribute_is_what_we_take_it_for(name):
    assert ATTRIBUTES[name]()


def test_every_private_attribute_in_use_has_a_check():
    assert private_attributes(SDK_TREE, except_of=["self"]) == ATTRIBUTES.keys()


async def test_a_second_server_gets_the_context_that_we_give_it():
    """Replacing `_make_context` would fail in silence if the runner stopped calling it."""
    from mcp_ext_core import sdk

    seen = []

    async def list_tools(ctx, params):
        seen.append(ctx)
        return {"tools": []} if len(seen) == 2 else await sdk.run_with_context(second, "its state", ctx)

    first, second = (Server(name, on_list_tools=list_tools) for name in ("first", "second"))
    async with Client(first, mode="legacy") as client:
        await client.list_tools()
    assert seen[1].session is seen[0].session
    assert seen[1].lifespan_context == "its state"


@pytest.mark.parametrize(("extension", "guards"), [(Guarding, True), (Layered, True), (Extension, False)])
def test_guards_inside_a_servers_handlers_are_noticed(extension, guards):
    """If they were kept elsewhere, another backend would be let past them."""
    from mcp_ext_core import sdk

    instance = extension()
    instance.identifier = "com.example/any"
    assert sdk.has_handler_guards(applied(instance)) is guards


PROVIDER_HOOKS = {"_list_tools": [], "_list_resources": [], "_get_resource": ["uri", "version"]}
"""What FastMCP tells a provider to override. They only look private."""


@pytest.mark.parametrize("name", PROVIDER_HOOKS)
def test_a_hook_of_fastmcps_providers_is_still_there(name):
    assert parameters(getattr(Provider, name)) == PROVIDER_HOOKS[name]


@cache
def private_in_the_libraries():
    files = (file for name in LIBRARIES for file in Path(import_module(name).__file__).parent.rglob("*.py"))
    return {name for file in files for name in re.findall(r"(?:\.|def )(_\w+)", file.read_text(encoding="utf-8"))}


def defined_in(tree):
    """The attributes that a module's own classes have."""
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.Name(name, ast.Store()):
                names.add(name)
            case ast.Attribute(ast.Name("self" | "cls"), name, ast.Store()):
                names.add(name)
    return names


def private_overrides(tree):
    imported = imports(tree)
    for cls in (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        for base in cls.bases:
            head, dot, rest = ast.unparse(base).partition("[")[0].partition(".")
            if path := imported.get(head) or (head in LIBRARIES and head):
                inherited = set(dir(resolve(path + dot + rest)))
                yield from filter(is_private, inherited & defined_in(cls) - PROVIDER_HOOKS.keys())


def trespasses(source):
    tree = ast.parse(source)
    borrowed = (private_attributes(tree) - defined_in(tree)) & private_in_the_libraries()
    return sorted([*private_imports(tree), *borrowed, *private_overrides(tree)])


def test_no_other_module_touches_a_private_name():
    modules = {path for package in ROOT.glob("mcp_ext_*") for path in package.rglob("*.py")} - {SDK_PY}
    found = {path: trespasses(path.read_text(encoding="utf-8")) for path in modules}
    assert SDK_PY.with_name("host.py") in found
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "source",
    [
        "from mcp.server._otel import OpenTelemetryMiddleware",
        "from mcp.server.runner import _serve_modern_stream as serve",
        "import mcp.shared._middleware",
        "ctx.session._connection",
        "getattr(server, '_mcp_server')",
        "replace(ctx, _extension_states=())",
        "from mcp.server.runner import ServerRunner\nclass Ours(ServerRunner[int]):\n    def _wrap(self): ...",
        "import mcp.server\nclass Ours(mcp.server.MCPServer):\n    def _handle_call_tool(self): ...",
    ],
)
def test_each_way_to_touch_one_is_noticed(source):
    assert len(trespasses(source)) == 1
