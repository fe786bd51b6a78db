import asyncio
from contextlib import asynccontextmanager

import anyio
import pytest
from mcp.server.extension import ToolBinding

from mcp_ext_core import Extension, Host, HostError, connect, intercept, method
from tests.support.hosts import calculator, config_file, error_of, hosting
from tests.support.sites import install

ADD = {"name": "add", "arguments": {"a": 1, "b": 2}}


@asynccontextmanager
async def logged(events, name):
    events.append(f"+{name}")
    try:
        yield name
    finally:
        events.append(f"-{name}")


def living(events, name, requires=(), fault=None):
    class Living(Extension):
        identifier = f"com.example/{name}"
        requires_extensions = tuple(f"com.example/{other}" for other in requires)

        @asynccontextmanager
        async def extension_lifespan(self):
            if fault:
                await fault()
            async with logged(events, name) as state:
                yield state

        @method(f"{name}/state")
        async def state(self, ctx):
            return {"own": ctx.extension_state(self), "target": ctx.lifespan_context}

    return Living()


async def test_the_target_starts_first_dependencies_next_and_all_stop_in_reverse(mode):
    events = []
    target = calculator(lifespan=lambda server: logged(events, "target"))
    async with connect(hosting(living(events, "a", ["b"]), living(events, "b"), target=target), mode=mode) as client:
        result = await client.call("a/state")
    assert (result["own"], result["target"]) == ("a", "target")
    assert events == ["+target", "+b", "+a", "-a", "-b", "-target"]


async def test_overlapping_connections_share_one_start_and_a_later_one_starts_again():
    events = []
    host = hosting(living(events, "a"))
    connected, leave = asyncio.Event(), asyncio.Event()

    async def first():
        async with connect(host):
            connected.set()
            await leave.wait()

    task = asyncio.create_task(first())
    await connected.wait()
    async with connect(host) as second:
        leave.set()
        await task
        assert (await second.call("a/state"))["own"] == "a"
        assert events == ["+a"]
    async with connect(host):
        assert events == ["+a", "-a", "+a"]


async def fail():
    raise OSError("no database")


async def leave():
    raise SystemExit(3)


@pytest.mark.parametrize(
    ("fault", "cause"), [(fail, "no database"), (leave, "SystemExit"), (anyio.sleep_forever, r"limits\.start")]
)
async def test_a_named_extension_that_cannot_start_stops_the_host_and_what_had_started(tmp_path, fault, cause):
    events = []
    config = config_file(tmp_path, "limits.start = 0.3")
    with pytest.raises(HostError, match=f"com.example/b.*cannot be started.*{cause}"):
        async with connect(hosting(living(events, "a"), living(events, "b", fault=fault), config=config)):
            pass
    assert events == ["+a", "-a"]


async def test_a_discovered_extension_that_cannot_start_is_left_out_with_its_dependents(tmp_path, monkeypatch):
    bodies = {
        "unstartable": "def extension_lifespan(self): raise OSError('no database')",
        "dependent": "requires_extensions = ['com.example/unstartable']",
        "unconcerned": "pass",
    }
    for name, body in bodies.items():
        header = f"from mcp_ext_core import Extension\nclass Plugin(Extension):\n identifier = 'com.example/{name}'"
        install(tmp_path, f"com.example/{name}", f"{header}\n {body}")
    monkeypatch.syspath_prepend(tmp_path)
    async with connect(Host(calculator())) as client:
        assert list(client.server_capabilities.extensions) == ["com.example/unconcerned"]
        assert (await client.call("tools/call", ADD))["structuredContent"] == {"result": 3}


class Fragile(Extension):
    identifier = "com.example/fragile"

    @asynccontextmanager
    async def extension_lifespan(self):
        async def work():
            await crash.wait()
            raise RuntimeError("secret")

        crash = asyncio.Event()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(work)
            yield crash

    @method("fragile/crash")
    async def crash(self, ctx):
        ctx.extension_state(self).set()

    @intercept("prompts/list")
    async def watch(self, ctx, call_next):
        return await call_next(ctx)

    def tools(self):
        return [ToolBinding(lambda: "fine", kwargs={"name": "fragile"})]


async def test_after_a_background_crash_only_what_needs_that_extension_fails(mode):
    async with connect(hosting(Fragile(), target=calculator()), mode=mode) as client:

        async def crash_it():
            while True:
                await client.call("fragile/crash")
                await asyncio.sleep(0.001)

        for call in (crash_it(), client.call("prompts/list"), client.call_tool("fragile")):
            error = await error_of(call)
            assert (error.code, "com.example/fragile has stopped" in error.message) == (-32603, True)
        assert (await client.call("tools/call", ADD))["structuredContent"] == {"result": 3}
