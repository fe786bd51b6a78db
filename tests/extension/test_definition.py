import pytest
from mcp import Client
from mcp.server import MCPServer
from pydantic import Field, ValidationError

from mcp_ext_core import Extension, HostError, connect, intercept, method, notification
from tests.support.hosts import calculator, hosting


class Hello(Extension):
    identifier = "com.example/hello"
    version = "2.0"
    greeting: str = "Hello"

    @method("com.example/hello/greet")
    async def greet(self, name: str) -> dict[str, str]:
        return {"text": f"{self.greeting}, {name}!"}

    @intercept("tools/call")
    async def stamp(self, ctx, call_next):
        return await call_next(ctx) | {"_meta": {"com.example/stamp": self.greeting}}


async def test_options_reach_the_handler_and_are_never_advertised():
    async with connect(hosting(Hello(greeting="Hi"))) as client:
        assert (await client.call("com.example/hello/greet", {"name": "Ada"}))["text"] == "Hi, Ada!"
        assert client.descriptor("com.example/hello") == {"version": "2.0"}


@pytest.mark.parametrize("options", [{"greting": "x"}, {"greeting": ["hunter2"]}])
def test_a_wrong_option_is_refused_without_showing_its_value(options):
    with pytest.raises(ValidationError, match=next(iter(options))) as caught:
        Hello(**options)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("name", ["tools", "methods", "enabled", "from", "client", "identifier", "settings", "host"])
def test_a_reserved_option_name_is_refused_when_the_class_is_defined(name):
    with pytest.raises(TypeError, match=f"cannot have an option called '{name}'"):
        type("Bad", (Extension,), {"__module__": __name__, "__annotations__": {name: str}, name: "com.example/x"})


@pytest.mark.parametrize("kind", ["alias", "validation_alias"])
def test_a_reserved_name_is_refused_as_an_alias_too(kind):
    with pytest.raises(TypeError, match="cannot have an option called 'from'"):

        class Bad(Extension):
            sender: str = Field("", **{kind: "from"})


@pytest.mark.parametrize("decorator", [method, notification])
@pytest.mark.parametrize("name", ["tools/call", "initialize", "server/discover", "notifications/cancelled"])
def test_a_core_method_cannot_be_bound(decorator, name):
    with pytest.raises(ValueError, match=f'use @intercept\\("{name}"\\)'):
        decorator(name)


@pytest.mark.parametrize("decorator", [method, notification, intercept])
def test_a_decorator_without_a_name_shows_how_to_write_one(decorator):
    with pytest.raises(TypeError, match="as in @"):
        decorator(lambda self: None)


def test_an_interceptor_must_be_async_and_have_a_known_stage():
    with pytest.raises(TypeError, match="async def"):
        intercept("tools/call")(lambda self, ctx, call_next: None)
    with pytest.raises(ValueError, match="front, watch, guard, route"):
        intercept("tools/call", stage="last")


async def test_an_override_keeps_the_marks_that_it_inherits():
    class Gruff(Hello):
        async def greet(self, name: str):
            return {"text": name}

    async with connect(hosting(Gruff())) as client:
        assert (await client.call("com.example/hello/greet", {"name": "Ada"}))["text"] == "Ada"


async def test_an_extension_runs_on_a_bare_sdk_server(mode):
    async with connect(calculator(extensions=[Hello()]), mode=mode) as client:
        assert client.descriptor("com.example/hello") == {"version": "2.0"}
        assert (await client.call("com.example/hello/greet", {"name": "Ada"}))["text"] == "Hello, Ada!"
        assert (await client.call_tool("add", {"a": 1, "b": 2})).meta["com.example/stamp"] == "Hello"
        assert "com.example/stamp" not in ((await client.list_tools()).meta or {})


async def test_a_host_service_on_a_bare_server_says_what_is_missing():
    async with Client(MCPServer("bare", log_level=None, extensions=[hello := Hello()])):
        with pytest.raises(HostError, match="needs a running mcp-ext host"):
            _ = hello.host
