"""A task from its handle to its expiry, on each store."""

import asyncio
import json
from datetime import timedelta

import anyio
import pytest
from mcp import MCPError
from mcp.server import Server
from mcp.server.request_state import RequestStateSecurity
from mcp_types import ErrorData

from mcp_ext_core import connect
from mcp_ext_plugins.tasks import Tasks, TasksClient
from tests.support.hosts import error_of, hosting
from tests.tasks.support import ENDED, PATIENCE, reaching, saying, talking, text_of, until


async def test_a_task_ends_with_exactly_what_the_call_would_have_given(workshop, store):
    odd = "nul \0, quote ', ? %s and \U0001f600"
    async with talking(workshop.server(), store=store) as (client, tasks):
        assert text_of(await client.call_tool("quick", {"text": odd})) == odd
        refused = await reaching(tasks, await tasks.start("refuse"), "failed")
        assert refused.error == ErrorData(code=4711, message="Not today", data={"why": "rain"})
        assert refused.status_message == "Not today"
        assert (await error_of(client.call_tool("refuse"))).code == 4711
        assert (await reaching(tasks, await tasks.start("refuse", {"as_result": True}), "completed")).result.is_error


async def test_a_tool_that_exits_fails_once_even_if_it_may_run_again(workshop, store):
    async with talking(workshop.server(), store=store, rerun=["leave"]) as (client, tasks):
        assert (await reaching(tasks, await tasks.start("leave"), "failed")).error.code == -32603
        await client.call_tool("quick")
    assert workshop.runs == ["leave", "quick"]


async def test_an_exception_fails_the_task_and_keeps_its_detail_from_the_client():
    async def call_tool(ctx, params):
        raise RuntimeError("hunter2")

    async with talking(Server("low", on_call_tool=call_tool)) as (client, _):
        assert await error_of(client.call_tool("any")) == ErrorData(code=-32603, message="Internal server error")


@pytest.mark.parametrize("default_mode", ["always", "when-slow"])
async def test_a_tool_that_cancels_itself_fails_and_frees_its_slot(workshop, default_mode):
    server = workshop.server()

    @server.tool()
    async def watchdog() -> None:
        await until(workshop.gate.is_set)
        asyncio.current_task().cancel()
        await anyio.sleep_forever()

    async with talking(server, max_running=1, default_mode=default_mode, slow_after=0.02) as (client, tasks):
        task = await tasks.start("watchdog")
        workshop.gate.set()
        assert "cancelled itself" in (await reaching(tasks, task, "failed")).status_message
        assert text_of(await client.call_tool("quick")) == "quick"


async def test_questions_can_be_answered_in_parts_and_no_key_is_used_twice(workshop, store):
    async with talking(workshop.server(), store=store) as (client, tasks):
        task = await reaching(tasks, await tasks.start("interview"), "input_required")
        assert task.result is None
        first, second = sorted(task.input_requests)
        wrong = client.call("tasks/update", {"taskId": task.task_id, "inputResponses": {first: {"action": "shrug"}}})
        assert (await error_of(wrong)).code == -32602
        await tasks.update(task.task_id, {first: saying("A"), "unknown": saying("?")})
        assert list((await tasks.get(task.task_id)).input_requests) == [second]
        await tasks.update(task.task_id, {first: saying("again"), second: saying("B")})
        [third] = (await reaching(tasks, task, "input_required")).input_requests
        assert third not in (first, second)
        assert text_of(await tasks.wait(task.task_id)) == "A B THREE"


async def test_a_question_outlives_the_targets_seal_only_inside_a_task(workshop):
    async def dawdle(ctx, params):
        await anyio.sleep(0.3)
        return saying("x")

    server = workshop.server(request_state_security=RequestStateSecurity.ephemeral(ttl=0.1))
    host = hosting(Tasks(default_mode="always"), target=server)
    async with connect(host, TasksClient(), elicitation_callback=dawdle) as client:
        assert text_of(await client.call_tool("interview")) == "x x x"
        async with connect(host, elicitation_callback=dawdle) as plain:
            assert "expired" in (await error_of(plain.call_tool("interview"))).message


async def test_cancelling_stops_the_work_and_changes_nothing_afterwards(workshop, store):
    async with talking(workshop.server(), store=store) as (_, tasks):
        for tool, message in (("slow", "Halfway"), ("interview", None)):
            task = await reaching(tasks, await tasks.start(tool), "input_required", message=message)
            await tasks.cancel(task.task_id)
            assert (await reaching(tasks, task, "cancelled")).input_requests is None
        assert workshop.stopped == ["slow"]
        assert "was cancelled" in (await error_of(tasks.wait(task.task_id))).message
        done = await reaching(tasks, await tasks.start("quick"), "completed")
        await tasks.cancel(done.task_id)
        assert (await tasks.get(done.task_id)).last_updated_at == done.last_updated_at


async def test_a_thread_that_still_runs_is_not_reported_as_cancelled(workshop):
    async with talking(workshop.server()) as (_, tasks):
        task = await tasks.start("slow_sync")
        await until(lambda: workshop.runs)
        await tasks.cancel(task.task_id)
        await anyio.sleep(0.3)
        waiting = await tasks.get(task.task_id)
        assert (waiting.status, waiting.status_message) == ("working", "Cancelling")
        workshop.gate.set()
        assert text_of((await reaching(tasks, task, *ENDED)).result) == "sync"


async def test_giving_up_call_tool_cancels_its_task(workshop):
    async with talking(workshop.server()) as (client, _):
        with anyio.CancelScope() as scope:

            async def give_up(count, total, message):
                assert message == "Halfway"
                scope.cancel()

            await client.call_tool("slow", progress_callback=give_up)
        await until(lambda: workshop.stopped)


@pytest.mark.parametrize("method", ["tasks/get", "tasks/update"])
async def test_call_tool_waits_through_an_outage(workshop, method):
    failures = [MCPError(-32603, "The store is away")]

    async def fail_once(ctx, call_next):
        if ctx.method == method and failures:
            raise failures.pop()
        return await call_next(ctx)

    async with talking(workshop.server(middleware=[fail_once])) as (client, _):
        assert (text_of(await client.call_tool("interview")), failures) == ("ONE TWO THREE", [])


async def test_a_call_too_deep_to_store_is_refused_and_blocks_no_queue(workshop, store):
    deep = json.loads("[" * 199 + "]" * 199)
    async with talking(workshop.server(), store=store, rerun=["quick"]) as (client, _):
        assert "nested too deeply" in (await error_of(client.call_tool("quick", {"extra": deep}))).message
        assert text_of(await client.call_tool("quick")) == "quick"


async def test_a_client_that_did_not_declare_tasks_cannot_touch_one(workshop):
    host = hosting(Tasks(default_mode="always"), target=workshop.server())
    async with connect(host, TasksClient()) as client, connect(host) as plain:
        task = await (tasks := client.extension(TasksClient)).start("slow")
        for method in ("tasks/get", "tasks/update", "tasks/cancel"):
            assert (await error_of(plain.call(method, {"taskId": task.task_id, "inputResponses": {}}))).code == -32021
        workshop.gate.set()
        await reaching(tasks, task, "completed")


async def test_an_unknown_id_is_invalid_whatever_it_looks_like(store):
    async with talking(None, store=store) as (client, _):
        for task_id in ("0" * 46, "", "\0", "' OR 1=1 --", "x" * 100_000, 7, None):
            for method in ("tasks/get", "tasks/update", "tasks/cancel"):
                assert (await error_of(client.call(method, {"taskId": task_id, "inputResponses": {}}))).code == -32602


async def test_ttl_ends_results_and_questions_but_never_work(workshop, store):
    async with talking(workshop.server(), store=store, ttl=timedelta(seconds=2)) as (_, tasks):
        working = await tasks.start("slow")
        done = await reaching(tasks, await tasks.start("quick"), "completed")
        unanswered = await reaching(tasks, await tasks.start("interview"), "failed")
        assert unanswered.status_message == "No answer came within 2 s (ttl)"
        assert (await error_of(tasks.get(done.task_id))).code == -32602
        later = await tasks.get(working.task_id)
        assert (later.status, later.ttl_ms >= 4000) == ("working", True)
        workshop.gate.set()
        await reaching(tasks, working, "completed")


async def test_tasks_beyond_the_limits_wait_in_order_and_then_are_refused(workshop, store):
    async with talking(workshop.server(), store=store, max_running=1, max_queued=3) as (_, tasks):
        await tasks.start("slow")
        queued = [await tasks.start("quick", {"text": text}) for text in "abc"]
        assert [task.status_message for task in queued] == ["Queued"] * 3
        assert "max_queued" in (await error_of(tasks.start("quick"))).message
        await tasks.cancel(queued[1].task_id)
        assert (await tasks.get(queued[1].task_id)).status == "cancelled"
        last = await tasks.start("quick", {"text": "d"})
        workshop.gate.set()
        await tasks.wait(last.task_id)
    assert workshop.runs == ["slow", "a", "c", "d"]


async def test_a_task_that_waits_for_an_answer_holds_no_slot(workshop):
    async with talking(workshop.server(), max_running=1) as (client, tasks):
        asking = await reaching(tasks, await tasks.start("interview"), "input_required")
        with anyio.fail_after(PATIENCE):
            assert text_of(await client.call_tool("quick")) == "quick"
            assert text_of(await tasks.wait(asking.task_id)) == "ONE TWO THREE"


@pytest.mark.parametrize("max_queued", [0, 5])
async def test_with_no_slot_free_a_slow_call_stays_a_call(workshop, max_queued):
    options = {"default_mode": "when-slow", "slow_after": 0.02, "max_running": 1, "max_queued": max_queued}
    async with talking(workshop.server(), **options) as (_, tasks):
        await tasks.start("slow")
        with anyio.move_on_after(0.2) as waiting:
            await tasks.start("slow")
        workshop.gate.set()
    assert waiting.cancelled_caught
