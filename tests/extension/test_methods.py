import asyncio
import threading
from datetime import date
from typing import Annotated

import pytest
from mcp import MCPError
from mcp.client.extension import ClientExtension, NotificationBinding, advertise
from mcp_types import Notification
from pydantic import BaseModel, Field

from mcp_ext_core import (
    Context,
    Extension,
    Host,
    HostError,
    client_descriptor,
    connect,
    intercept,
    method,
    notification,
    notify,
    require_client,
)
from tests.support.hosts import calculator, error_of, hosting

ID = "com.example/typed"


class Page(BaseModel):
    page_size: int = Field(alias="pageSize")
    cursor: str | None = None


class Typed(Extension):
    identifier = ID

    @method("typed/span")
    async def span(self, from_: date, days: Annotated[int, Field(gt=0)] = 1, *, schema: str = "") -> dict:
        return {"from": from_, "weekday": from_.weekday(), "days": days, "schema": schema}

    @method("typed/page")
    async def page(self, params: Page) -> Page:
        return params

    @method("typed/meta")
    async def meta(self, _meta: dict):
        return {"seen": _meta["com.example/key"]}

    @method("typed/thread")
    def thread(self, ctx):
        return {"thread": threading.get_ident(), "method": ctx.method}

    @method("typed/nothing")
    async def nothing(self) -> None:
        pass

    @method("typed/refuse")
    async def refuse(self):
        raise MCPError(4001, "Not today", {"retry": "tomorrow"})

    @method("typed/new", protocol_versions=["2026-07-28"])
    async def new(self):
        return {"new": True}

    @method("typed/declared")
    async def declared(self, ctx):
        return {"declared": client_descriptor(ctx, ID)}

    @method("typed/required")
    async def required(self, ctx):
        return {"declared": require_client(ctx, ID)}

    @method("typed/announce")
    async def announce(self, ctx):
        await notify(ctx, "typed/paged", Page(pageSize=3))


def own(result):
    return {key: value for key, value in result.items() if key not in ("_meta", "resultType")}


@pytest.fixture
async def client(mode):
    async with connect(hosting(Typed()), mode=mode) as client:
        yield client


async def test_params_and_result_follow_the_annotations(client):
    result = await client.call("typed/span", {"from": "2026-01-05", "schema": "s", "unknown": 1})
    assert own(result) == {"from": "2026-01-05", "weekday": 0, "days": 1, "schema": "s"}


async def test_a_model_takes_all_params_and_is_sent_by_alias_without_unset_nulls(client):
    assert own(await client.call("typed/page", {"pageSize": 2})) == {"pageSize": 2}


async def test_meta_can_be_a_parameter(client):
    assert (await client.call("typed/meta", {"_meta": {"com.example/key": 7}}))["seen"] == 7


@pytest.mark.parametrize(
    ("params", "named"), [({}, "from: Field required"), ({"from": "2026-01-05", "days": "hunter2"}, "days: ")]
)
async def test_wrong_params_are_named_but_not_repeated(client, params, named):
    error = await error_of(client.call("typed/span", params))
    assert error.code == -32602
    assert named in error.message
    assert "hunter2" not in error.model_dump_json()


async def test_a_sync_method_runs_off_the_event_loop(client):
    result = await client.call("typed/thread")
    assert result["thread"] != threading.get_ident()
    assert result["method"] == "typed/thread"


async def test_none_is_an_empty_result_in_the_envelope_of_the_era(client, mode):
    result = await client.call("typed/nothing")
    assert own(result) == {}
    assert result.get("resultType") == (None if mode == "legacy" else "complete")


async def test_an_mcp_error_arrives_whole(client):
    error = await error_of(client.call("typed/refuse"))
    assert (error.code, error.message, error.data) == (4001, "Not today", {"retry": "tomorrow"})


async def test_an_unknown_method_is_not_found(client):
    assert (await error_of(client.call("typed/unknown"))).code == -32601


async def test_a_method_exists_only_in_its_protocol_versions(client, mode):
    if mode == "legacy":
        assert (await error_of(client.call("typed/new"))).code == -32601
    else:
        assert (await client.call("typed/new"))["new"]


async def test_a_client_that_did_not_declare_a_required_extension_gets_32021(client):
    assert (await client.call("typed/declared"))["declared"] is None
    error = await error_of(client.call("typed/required"))
    assert (error.code, error.data) == (-32021, {"requiredCapabilities": {"extensions": {ID: {}}}})


@pytest.mark.parametrize("descriptor", [{}, {"level": 2}])
async def test_a_handler_sees_what_its_client_declared(mode, descriptor):
    async with connect(hosting(Typed()), advertise(ID, descriptor), mode=mode) as client:
        assert (await client.call("typed/required"))["declared"] == descriptor


async def test_a_notification_reaches_the_client_half(mode):
    heard = asyncio.Queue()

    class Listener(ClientExtension):
        identifier = ID

        def notifications(self):
            return [NotificationBinding(method="typed/paged", params_type=Page, handler=heard.put)]

    async with connect(hosting(Typed()), Listener(), mode=mode) as client:
        await client.call("typed/announce")
        assert await heard.get() == Page(pageSize=3)


async def test_a_valid_notification_reaches_its_handler_and_others_are_dropped(mode):
    heard = asyncio.Queue()

    class Listening(Extension):
        identifier = ID

        @notification("typed/seen")
        async def seen(self, count: int):
            await heard.put(1 // count)

    async with connect(hosting(Listening()), mode=mode) as client:
        for count in ("many", 0, 1):
            await client.session.send_notification(
                Notification[dict, str](method="typed/seen", params={"count": count})
            )
        assert await heard.get() == 1
        assert (await error_of(client.call("typed/seen", {"count": 1}))).code == -32601
        assert heard.empty()


async def test_add_method_needs_no_class(mode):
    host = Host(calculator())
    host.add_method("com.example/ping", lambda word="pong": {"word": word})
    async with connect(host, mode=mode) as client:
        assert (await client.call("com.example/ping"))["word"] == "pong"
        assert not client.server_capabilities.extensions
        with pytest.raises(HostError, match="already loaded"):
            host.add_method("com.example/late", dict)


def test_a_parameter_that_cannot_be_filled_by_name_is_refused():
    with pytest.raises(TypeError, match="Declare each param on its own"):
        Host().add_method("com.example/any", lambda **params: {})


async def test_a_model_that_forbids_unknown_params_still_takes_meta(mode):
    class Exact(BaseModel, extra="forbid"):
        size: int

    async def measure(params: Exact):
        return params

    (host := Host()).add_method("measure", measure)
    async with connect(host, mode=mode) as client:
        assert own(await client.call("measure", {"size": 1, "_meta": {"com.example/key": 7}})) == {"size": 1}
        assert (await error_of(client.call("measure", {"size": 1, "sise": 2}))).code == -32602


async def test_a_lone_params_with_no_model_is_all_params(mode):
    async def echo(ctx, params):
        return params

    (host := Host()).add_method("echo", echo)
    async with connect(host, mode=mode) as client:
        assert own(await client.call("echo", {"any": [1]})) == {"any": [1]}


async def test_a_function_may_return_what_is_to_be_awaited():
    (host := Host()).add_method("later", lambda: asyncio.sleep(0, {"done": True}))
    async with connect(host) as client:
        assert (await client.call("later"))["done"]


def test_a_context_under_another_name_is_refused():
    async def handler(context: Context):
        pass

    with pytest.raises(TypeError, match="context to ctx"):
        Host().add_method("misnamed", handler)


def test_a_pattern_that_would_intercept_nothing_is_refused():
    with pytest.raises(ValueError, match="would match nothing"):
        intercept("tools/*")
