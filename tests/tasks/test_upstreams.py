"""Tasks in front of other processes. The reference server speaks 2025-11-25."""

import json
import subprocess
import sys
from datetime import timedelta

import anyio
import pytest

from mcp_ext_core import Upstream
from tests.support import node
from tests.support.processes import MCP_EXT
from tests.support.wire import StdioClient
from tests.tasks.support import PATIENCE, SERVER, notes, reaching, talking, text_of, until
from tests.upstream.stage import Stage, elicit


def test_a_long_running_tool_becomes_a_task_with_no_setting_and_call_shows_its_status():
    params = json.dumps({"name": "trigger-long-running-operation", "arguments": {"duration": 4, "steps": 8}})
    host = [*MCP_EXT, "serve", "--with", "tasks", "--", *node.server_everything()]
    command = [*MCP_EXT, "call", "--with", "tasks", "tools/call", params, "--", *host]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "Long running operation completed" in done.stdout, done.stderr
    assert "] 6/8" in done.stderr or "] 7/8" in done.stderr
    [task] = json.loads(subprocess.check_output([*MCP_EXT, "tasks", "list", "--json"]))
    assert (task["tool"], task["status"]) == ("trigger-long-running-operation", "completed")


async def test_an_upstreams_question_waits_for_the_task_and_is_dropped_with_it():
    upstream = Upstream(command=node.server_everything(), answer_within=timedelta(milliseconds=50), max_connections=1)

    async with talking(upstream) as (client, tasks):
        task = await reaching(tasks, await tasks.start("trigger-elicitation-request"), "input_required")
        await anyio.sleep(0.3)
        answers = {key: {"action": "decline"} for key in task.input_requests}
        await client.call("tasks/update", {"taskId": task.task_id, "inputResponses": answers})
        assert "declined" in text_of((await reaching(tasks, task, "completed")).result)

        task = await reaching(tasks, await tasks.start("trigger-elicitation-request"), "input_required")
        await tasks.cancel(task.task_id)
        with anyio.fail_after(PATIENCE):  # The one process is free again.
            assert text_of(await client.call_tool("echo", {"message": "hi"})) == "Echo: hi"


@pytest.mark.parametrize("ending", ["answered", "cancelled"])
async def test_a_newer_upstreams_process_lasts_as_long_as_a_tasks_question(tmp_path, ending):
    stage, brief = Stage(tmp_path), timedelta(milliseconds=50)
    options = {"answer_within": brief} if ending == "answered" else {}
    async with talking(Upstream(command=stage.command("new"), idle=brief, **options)) as (client, tasks):
        task = await reaching(tasks, await tasks.start("run", {"steps": [elicit("Sure?")]}), "input_required")
        if ending == "answered":
            await anyio.sleep(0.5)
            answers = {key: {"action": "decline"} for key in task.input_requests}
            await client.call("tasks/update", {"taskId": task.task_id, "inputResponses": answers})
            await reaching(tasks, task, "completed")
        else:
            await tasks.cancel(task.task_id)
        await until(lambda: not stage.processes())


async def test_an_upstream_that_dies_fails_its_task_and_not_the_host(tmp_path):
    command = [sys.executable, "-c", f"import runpy; runpy.run_path({str(SERVER)!r})['server'].run()"]
    async with talking(Upstream(command=command, cwd=tmp_path), store=tmp_path / "tasks.db") as (client, tasks):
        await reaching(tasks, await tasks.start("crash", {"label": "crash"}), "failed")
        assert text_of(await client.call_tool("work", {"label": "next"})) == "next"
    assert notes(tmp_path) == ["crash", "next"]


def test_an_older_client_keeps_the_upstreams_own_tasks():
    with StdioClient([*MCP_EXT, "serve", "--with", "tasks", "--", *node.server_everything()], "legacy") as client:
        client.open()
        params = {"name": "simulate-research-query", "arguments": {"topic": "bees"}, "task": {}}
        task_id = client.result("tools/call", params)["task"]["taskId"]
        assert client.result("tasks/cancel", {"taskId": task_id})["status"] == "cancelled"
