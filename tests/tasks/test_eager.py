"""A `when-slow` call begins before its asyncio task has had a turn. A tool must not be able to tell."""

import asyncio
from contextvars import ContextVar

import anyio
import pytest
from mcp.server import Server
from mcp_types import ErrorData

from mcp_ext_plugins.tasks.eager import Carrier
from tests.support.hosts import error_of
from tests.tasks.support import reaching, talking, text_of, until

WHEN_SLOW = {"default_mode": "when-slow", "slow_after": 0.05}
label = ContextVar("label", default="unset")


async def by_asyncio(seconds, future):
    async with asyncio.timeout(seconds):
        await future


async def by_anyio(seconds, future):
    with anyio.fail_after(seconds):
        await future


@pytest.mark.parametrize("seconds", [0, 0.1])
@pytest.mark.parametrize("within", [by_asyncio, by_anyio])
async def test_a_timeout_from_the_first_step_ends_its_own_wait_and_no_other(workshop, within, seconds):
    server, future = workshop.server(), asyncio.Future()

    @server.tool()
    async def impatient() -> str:
        try:
            await within(seconds, future)
        except TimeoutError:
            await anyio.sleep(0.01)
        return f"cancelled: {future.cancelled()}"

    async with talking(server, **WHEN_SLOW) as (client, _):
        await client.call_tool("quick")
        assert text_of(await client.call_tool("impatient")) == "cancelled: True"
        assert text_of(await client.call_tool("quick")) == "quick"


async def test_calls_that_overlap_keep_their_own_task_and_context(workshop):
    server, shared, results = workshop.server(), asyncio.Future(), {}

    @server.tool()
    async def remember(text: str, wait: bool) -> str:
        before, task = label.get(), asyncio.current_task()
        label.set(text)
        workshop.runs.append(text)
        if wait:
            await shared
        return f"{before} {label.get()} {task is asyncio.current_task()}"

    async def call(number):
        results[number] = text_of(await client.call_tool("remember", {"text": str(number), "wait": number % 3 == 2}))

    async with talking(server, **WHEN_SLOW) as (client, _), anyio.create_task_group() as group:
        for number in range(30):
            group.start_soon(call, number)
        await until(lambda: len(workshop.runs) == 30)
        shared.set_result(None)
    assert results == {number: f"unset {number} True" for number in range(30)}


async def test_cancelling_a_call_that_became_a_task_stops_it_alone_and_waits_for_a_thread(workshop):
    async with talking(workshop.server(), **WHEN_SLOW) as (_, tasks):
        doomed, thread, spared = [await tasks.start(tool) for tool in ("slow", "slow_sync", "slow")]
        await tasks.cancel(thread.task_id)
        await tasks.cancel(doomed.task_id)
        await reaching(tasks, doomed, "cancelled")
        assert (await tasks.get(thread.task_id)).status_message == "Cancelling"
        workshop.gate.set()
        await reaching(tasks, spared, "completed")


async def test_an_error_that_a_handler_returns_is_the_calls_error():
    async def call_tool(ctx, params):
        return ErrorData(code=4711, message="No")

    async with talking(Server("low", on_call_tool=call_tool), **WHEN_SLOW) as (client, _):
        assert (await error_of(client.call_tool("no"))).code == 4711


async def test_a_carrier_serves_one_principal_and_ends_if_unused():
    carrier = Carrier(asyncio.get_running_loop(), "ada")
    assert (carrier.is_free_for("ada"), carrier.is_free_for("bob")) == (True, False)
    assert await carrier.task is None
    assert not carrier.is_free_for("ada")
