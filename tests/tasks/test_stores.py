"""Stores that are not as they should be, and what a store keeps."""

import resource
import sqlite3
from contextlib import closing
from datetime import timedelta

import anyio
import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcp_ext_core import HostError
from mcp_ext_plugins.tasks.stores.base import Store, StoreError, apply, to_row
from mcp_ext_plugins.tasks.task import Task
from tests.support.hosts import error_of, wait_until
from tests.tasks.support import (
    ENDED,
    begin,
    launch,
    notes,
    poll,
    reaching,
    saying,
    talking,
    text_of,
    until,
    write_config,
)


async def refusal_of(store):
    with pytest.raises(HostError) as caught:
        async with talking(None, store=store):
            pass
    return str(caught.value)


def run_sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(statement)


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda path: path.write_bytes(b"Dear diary" * 100), "is damaged, or is no task store"),
        (lambda path: path.write_bytes(path.read_bytes()[:100].ljust(5000, b"\xff")), "is damaged"),
        (lambda path: run_sql(path, "PRAGMA user_version=2"), "has format 2, but this mcp-ext reads format 1"),
        (lambda path: (path.unlink(), run_sql(path, "CREATE TABLE tasks (title)")), "belongs to another program"),
    ],
    ids=["text", "damaged", "newer", "foreign"],
)
async def test_a_file_that_cannot_be_used_is_named_and_left_as_it_is(tmp_path, spoil, problem):
    async with talking(None, store=(path := tmp_path / "tasks.db")):
        pass
    spoil(path)
    before = path.read_bytes()
    refusal = await refusal_of(path)
    assert (problem in refusal, str(path) in refusal, path.read_bytes()) == (True, True, before), refusal


async def test_a_newer_or_absent_database_is_refused_without_its_password(postgresql, postgresql_url):
    async with talking(None, store=postgresql_url):
        pass
    with psycopg.connect(postgresql_url) as connection:
        connection.execute("UPDATE mcp_ext_tasks.store_format SET version = 2")
    assert "has format 2" in await refusal_of(postgresql_url)
    refusal = await refusal_of(postgresql.url("absent").replace("postgres@", "postgres:hunter2@"))
    assert ('"absent" does not exist' in refusal, "hunter2" in refusal) == (True, False)


async def test_a_locked_store_refuses_new_tasks_and_loses_no_result(workshop, tmp_path):
    async with talking(workshop.server(), store=tmp_path / "tasks.db") as (_, tasks):
        task = await reaching(tasks, await tasks.start("slow"), message="Halfway")
        with closing(sqlite3.connect(tmp_path / "tasks.db", isolation_level=None)) as other_program:
            other_program.execute("BEGIN IMMEDIATE")
            workshop.gate.set()
            assert "is locked by another program" in (await error_of(tasks.start("quick"))).message
            await reaching(tasks, task, message="Waiting to be saved")
        assert text_of(await tasks.wait(task.task_id)) == "slow"
    assert workshop.runs == ["slow"]


def test_a_disk_that_takes_no_more_refuses_new_tasks_and_loses_no_result(tmp_path):
    config = write_config(tmp_path, store="tasks.db", default_mode="when-slow", slow_after=0.05)
    config.write_text(config.read_text() + '\nmodes = { work = "always" }')
    with launch(config) as client:
        task_id = begin(client, "work", label="kept", until="go")
        resource.prlimit(client.process.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
        (tmp_path / "go").touch()
        refusal = client.request("tools/call", {"name": "work", "arguments": {"label": "refused"}})["error"]
        assert "disk space" in refusal["message"]
        slow = client.result("tools/call", {"name": "adopted", "arguments": {"label": "slow", "seconds": 0.3}})
        assert slow["content"][0]["text"] == "slow"
        wait_until(lambda: "disk space" in client.result("tasks/get", {"taskId": task_id}).get("statusMessage", ""))
        resource.prlimit(client.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert poll(client, task_id)["status"] == "completed"
    assert notes(tmp_path) == ["kept", "slow"]


async def test_each_outage_is_logged_once_and_ends_only_when_a_write_succeeds(workshop, tmp_path, caplog):
    def log():
        return [record.levelname for record in caplog.records if "task store" in record.message]

    refuse = "CREATE TRIGGER t BEFORE INSERT ON tasks BEGIN SELECT RAISE(ABORT, 'no room'); END"
    async with talking(workshop.server(), store=tmp_path / "tasks.db") as (_, tasks):
        run_sql(tmp_path / "tasks.db", refuse)
        for _ in range(3):
            await error_of(tasks.start("quick"))
        await anyio.sleep(3.2)  # Reading works all the while.
        assert log() == ["ERROR"]
        run_sql(tmp_path / "tasks.db", "DROP TRIGGER t")
        await until(lambda: log() == ["ERROR", "WARNING"])
        run_sql(tmp_path / "tasks.db", refuse)
        await error_of(tasks.start("quick"))
        assert log() == ["ERROR", "WARNING", "ERROR"]


async def test_expiry_gives_the_disk_space_back(workshop, tmp_path):
    def size():
        return sum(path.stat().st_size for path in tmp_path.glob("tasks.db*"))

    async with talking(workshop.server(), store=tmp_path / "tasks.db", ttl=timedelta(seconds=2)) as (client, _):
        await client.call_tool("quick", {"text": "x" * 3_000_000})
        assert size() > 3_000_000
        await until(lambda: size() < 100_000)


async def test_expiry_deletes_the_rows(workshop, postgresql_url):
    with psycopg.connect(postgresql_url, autocommit=True) as connection:
        async with talking(workshop.server(), store=postgresql_url, ttl=timedelta(milliseconds=1)) as (_, tasks):
            await tasks.start("quick")
            await until(lambda: not connection.execute("SELECT 1 FROM mcp_ext_tasks.tasks").fetchall())


async def test_requests_that_are_given_up_use_up_no_connections(workshop, postgresql_url):
    async with talking(workshop.server(), store=postgresql_url) as (client, tasks):
        task = await reaching(tasks, await tasks.start("interview"), "input_required")
        for microseconds in range(0, 4000, 40):
            with anyio.move_on_after(microseconds / 1e6):
                await tasks.update(task.task_id, {})
        assert text_of(await client.call_tool("quick")) == "quick"


TRANSITIONS = {
    "start": lambda task: task.start("runner"),
    "report": lambda task: task.report("Halfway"),
    "ask": lambda task: task.ask({"a": {}, "b.c": {}}),
    "answer one": lambda task: task.answer(dict.fromkeys(list(task.questions)[:1], "yes")),
    "resume": Task.resume,
    "cancel": Task.cancel,
    "abandon": lambda task: task.abandon("It died"),
    "complete": lambda task: task.finish("completed", {"content": []}),
}


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.sampled_from(sorted(TRANSITIONS)), min_size=5, max_size=25), st.integers(1, 3))
def test_no_order_of_events_breaks_the_state_machine(events, max_runs):
    task, keys = Task(tool="tool", queue="queue", ttl=1000, call={}, max_runs=max_runs), set()
    for event in events:
        if event == "abandon" and task.runner is None:  # Only a runner can die.
            continue
        if changed := apply(TRANSITIONS[event], to_row(task)[-2]):
            assert task.stage not in ENDED
            has_stopped = task.stage == "queued" or (event == "abandon" and task.is_cancelling)
            assert changed.stage != "cancelled" or has_stopped
            assert keys.isdisjoint(changed.questions.keys() - task.questions.keys())
            task, keys = changed, keys | changed.questions.keys()
        assert task.runs <= max_runs
        assert bool(task.questions) == (task.stage == "input_required")
        assert (task.expires is not None) == (task.stage in ENDED)
        assert task.answers.keys() <= {"a", "b.c"}


async def test_a_question_whose_saving_was_reported_as_failed_is_not_asked_twice(workshop, monkeypatch):
    """As when the connection breaks just after a commit, and the client answers before the next attempt."""
    change, answered = Store.change, anyio.Event()

    async def lose_the_reply(store, task_id, transition):
        if (task := await change(store, task_id, transition)) and len(task.questions) == 2 and not answered.is_set():
            await answered.wait()
            raise StoreError("No connection")
        return task

    monkeypatch.setattr(Store, "change", lose_the_reply)
    async with talking(workshop.server()) as (_, tasks):
        task = await reaching(tasks, await tasks.start("interview"), "input_required")
        await tasks.update(task.task_id, {key: saying("early") for key in task.input_requests})
        answered.set()
        assert text_of(await tasks.wait(task.task_id)) == "early early THREE"
