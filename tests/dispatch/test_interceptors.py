from dataclasses import replace

import pytest
from mcp import MCPError
from mcp_types import CallToolResult, TextContent
from pydantic import TypeAdapter

from mcp_ext_core import Extension, connect, intercept, method
from tests.support.hosts import calculator, config_file, error_of, hosting

ADD = {"name": "add", "arguments": {"a": 1, "b": 2}}


def intercepting(function, *methods, name="a", stage="guard"):
    class Intercepting(Extension):
        identifier = f"com.example/{name}"

        @intercept(*methods or ["tools/call"], stage=stage)
        async def around(self, ctx, call_next):
            return await function(ctx, call_next)

    return Intercepting()


def recording(seen, label):
    async def record(ctx, call_next):
        if ctx.method == "tools/call":
            seen.append(label)
        return await call_next(ctx)

    return record


async def test_stages_come_first_then_the_configured_order_then_ids(mode, tmp_path):
    seen = []
    stages = {"a": "route", "c": "guard", "b": "guard", "d": "guard", "e": "front"}
    extensions = [intercepting(recording(seen, name), name=name, stage=stage) for name, stage in stages.items()]
    target = calculator(middleware=[recording(seen, "target")])
    config = config_file(tmp_path, 'order = ["com.example/d"]')
    async with connect(hosting(*extensions, target=target, config=config), mode=mode) as client:
        target.middleware.append(recording(seen, "added later"))
        await client.call("tools/call", ADD)
    assert seen == ["e", "target", "added later", "d", "b", "c", "a"]


async def test_an_interceptor_sees_only_its_methods_and_a_star_sees_all():
    class Echo(Extension):
        identifier = "com.example/echo"

        @method("echo")
        async def echo(self):
            return {}

    seen = {"some": [], "all": []}

    def into(name):
        return lambda ctx, call_next: seen[name].append(ctx.method) or call_next(ctx)

    some = intercepting(into("some"), "tools/list", "echo", name="some")
    host = hosting(Echo(), some, intercepting(into("all"), "*", "echo", name="all"), target=calculator())
    async with connect(host) as client:
        for name in ("tools/list", "prompts/list", "echo"):
            await client.call(name)
    assert seen == {"some": ["tools/list", "echo"], "all": ["server/discover", "tools/list", "prompts/list", "echo"]}


async def test_an_interceptor_rewrites_params_and_result(mode):
    async def rewrite(ctx, call_next):
        result = await call_next(replace(ctx, params={**ctx.params, "arguments": {"a": 20, "b": 22}}))
        return result | {"com.example/unknown": True}

    async with connect(hosting(intercepting(rewrite), target=calculator()), mode=mode) as client:
        result = await client.call("tools/call", ADD)
    assert (result["structuredContent"], result["com.example/unknown"]) == ({"result": 42}, True)


@pytest.mark.parametrize("stage", ["front", "watch", "guard", "route"])
async def test_an_answer_without_call_next_gets_the_envelope_of_the_era(mode, stage):
    async def answer(ctx, call_next):
        return CallToolResult(content=[TextContent(type="text", text="cached")])

    async with connect(hosting(intercepting(answer, stage=stage), target=calculator()), mode=mode) as client:
        result = await client.call("tools/call", ADD)
    assert result["content"] == [{"type": "text", "text": "cached"}]
    assert result.get("resultType") == (None if mode == "legacy" else "complete")
    assert ("_meta" in result) == (mode != "legacy")


@pytest.mark.parametrize("stage", ["front", "guard"])
async def test_invalid_params_never_reach_an_interceptor(mode, stage):
    seen = []
    host = hosting(intercepting(recording(seen, "a"), stage=stage), target=calculator())
    async with connect(host, mode=mode) as client:
        assert (await error_of(client.call("tools/call", {"name": 5}))).code == -32602
    assert seen == []


async def crash(ctx, call_next):
    raise RuntimeError("secret")


async def leave(ctx, call_next):
    raise SystemExit("secret")


async def misvalidate(ctx, call_next):
    TypeAdapter(int).validate_python("secret")


async def forget_to_return(ctx, call_next):
    pass


async def return_text(ctx, call_next):
    return "secret"


async def change_method(ctx, call_next):
    return await call_next(replace(ctx, method="tools/list"))


@pytest.mark.parametrize("stage", ["front", "guard"])
@pytest.mark.parametrize("fault", [crash, leave, misvalidate, forget_to_return, return_text, change_method])
async def test_a_faulty_interceptor_fails_the_request_and_is_never_skipped(mode, fault, stage):
    seen = []
    inner = intercepting(recording(seen, "inner"), name="b")
    async with connect(hosting(intercepting(fault, stage=stage), inner, target=calculator()), mode=mode) as client:
        for _ in range(2):
            error = await error_of(client.call("tools/call", ADD))
            assert error.code == -32603
            assert "secret" not in error.model_dump_json()
        assert (await client.list_tools()).tools
    assert seen == []


async def test_an_outer_interceptor_sees_an_inner_refusal_as_an_exception():
    async def refuse(ctx, call_next):
        raise MCPError(4003, "No")

    async def explain(ctx, call_next):
        try:
            return await call_next(ctx)
        except MCPError as error:
            return {"content": [{"type": "text", "text": str(error.code)}], "isError": True}

    async with connect(hosting(intercepting(explain), intercepting(refuse, name="b"), target=calculator())) as client:
        assert (await client.call("tools/call", ADD))["content"][0]["text"] == "4003"
