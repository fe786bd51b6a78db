"""`mcp-ext tasks`."""

import json
import subprocess
import sys

import anyio
from click.testing import CliRunner

from mcp_ext_core.cli import main
from tests.tasks.support import reaching, talking, write_config


async def run(*arguments, status=0):
    done = await anyio.to_thread.run_sync(CliRunner().invoke, main, ["tasks", *map(str, arguments)])
    assert done.exit_code == status, done.output
    return done.output


async def test_the_operator_lists_shows_and_cancels(workshop, store, tmp_path):
    config = ("--config", write_config(tmp_path, store=store))
    async with talking(workshop.server(), store=store) as (_, tasks):
        done = await reaching(tasks, await tasks.start("quick"), "completed")
        slow = await reaching(tasks, await tasks.start("slow"), message="Halfway")
        header, newest, oldest = (line.split() for line in (await run("list", *config)).splitlines())
        assert header == ["ID", "STATUS", "CREATED", "TOOL", "MESSAGE"]
        assert (newest[:2], newest[3:], oldest[0]) == ([slow.task_id, "working"], ["slow", "Halfway"], done.task_id)
        listed = json.loads(await run("list", "--store", store, "--status", "completed", "--json"))
        assert [task["taskId"] for task in listed] == [done.task_id]
        assert "raise --limit" in await run("list", "--limit", 1, *config)
        assert json.loads(await run("show", done.task_id, *config))["result"]["content"][0]["text"] == "quick"
        assert "asked to stop" in await run("cancel", slow.task_id, *config)
        await reaching(tasks, slow, "cancelled")
        assert "already ended" in await run("cancel", done.task_id, *config)
        assert "There is no task 'nope'" in await run("show", "nope", *config, status=1)


async def test_the_default_stores_need_no_naming_and_a_tools_name_stays_text(workshop):
    assert await run("list") == "No tasks.\n"
    async with talking(workshop.server()) as (_, tasks):
        await reaching(tasks, await tasks.start("\x1b[2Jodd\nname"), "completed", "failed")
    assert r"\x1b[2Jodd\nname" in await run("list")


async def test_mistakes_are_explained_and_make_no_store(tmp_path):
    assert "There is no task store at" in await run("list", "--store", tmp_path / "typo.db", status=1)
    assert "A worker needs the store" in await run("worker", status=1)
    assert "Name one target" in await run("worker", "a.py", "b.py", status=2)
    assert list(tmp_path.iterdir()) == []


def test_help_does_without_the_sdk():
    command = [sys.executable, "-X", "importtime", "-m", "mcp_ext_core", "tasks", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert ("worker" in done.stdout, "click" in imported, imported & {"mcp", "pydantic"}) == (True, True, set())
