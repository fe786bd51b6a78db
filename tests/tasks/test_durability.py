"""Real processes that stop, and real processes that are killed."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.hosts import wait_until
from tests.support.postgresql import running_cluster
from tests.tasks.support import SERVER, begin, launch, notes, poll, working, write_config


def test_the_default_store_keeps_results_and_fails_what_a_kill_cut_short(tmp_path):
    config = write_config(tmp_path, max_running=1, rerun=["repeatable"])
    with launch(config) as first:
        done = poll(first, begin(first, "work", label="done"))
        running = begin(first, "repeatable", label="running", until="never")
        wait_until(lambda: "running" in notes(tmp_path))
        queued = begin(first, "work", label="queued")
        first.process.kill()
    with launch(config) as second:
        assert poll(second, done["taskId"])["result"] == done["result"]
        for task_id in (running, queued):
            assert "died" in poll(second, task_id, ["failed"])["error"]["message"]
    assert notes(tmp_path) == ["done", "running"]

    folder = Path(os.environ["XDG_DATA_HOME"], "mcp-ext", "tasks")
    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.rglob("*"))} == {0}
    (copy := tmp_path / "copy.py").write_text(SERVER.read_text())
    with launch(config, copy) as other_target:
        assert other_target.request("tasks/get", {"taskId": done["taskId"]})["error"]["code"] == -32602


def test_an_explicit_store_lets_the_next_process_run_what_is_queued_or_safe_to_repeat(tmp_path, store):
    config = write_config(tmp_path, store=store, max_running=2, rerun=["repeatable"])
    with launch(config) as first:
        once = begin(first, "work", label="once", until="go")
        again = begin(first, "repeatable", label="again", until="go")
        wait_until(lambda: len(notes(tmp_path)) == 2)
        queued = begin(first, "work", label="queued")
        first.process.kill()
    (tmp_path / "go").touch()
    with launch(config) as second:
        statuses = [poll(second, task_id)["status"] for task_id in (once, again, queued)]
    assert statuses == ["failed", "completed", "completed"]
    assert sorted(notes(tmp_path)) == ["again", "again", "once", "queued"]


def test_a_task_that_was_asked_to_stop_is_cancelled_when_its_process_dies(tmp_path):
    config = write_config(tmp_path, store="tasks.db", rerun=["stuck"])
    with launch(config) as first:
        task_id = begin(first, "stuck", label="thread")
        wait_until(lambda: notes(tmp_path))
        first.result("tasks/cancel", {"taskId": task_id})
        first.process.kill()
    with launch(config) as second:
        assert poll(second, task_id)["status"] == "cancelled"
    assert notes(tmp_path) == ["thread"]


def test_a_tool_that_kills_its_process_runs_a_bounded_number_of_times(tmp_path):
    config = write_config(tmp_path, store="tasks.db", max_running=1, rerun=["crash"], max_runs=2)
    with launch(config) as first:
        begin(first, "work", label="blocker", until="go")
        task_id = begin(first, "crash", label="crash")
        (tmp_path / "go").touch()
        assert first.process.wait(60) == 1
    with launch(config) as second:
        assert second.process.wait(60) == 1
    with launch(config) as third:
        assert "died" in poll(third, task_id, ["failed"])["statusMessage"]
    assert notes(tmp_path) == ["blocker", "crash", "crash"]


@pytest.mark.parametrize("ending", ["EOF", "SIGTERM"])
def test_stopping_drains_for_a_bounded_time(tmp_path, ending):
    config = write_config(tmp_path, drain=2, max_running=3)
    with launch(config) as first:
        cut_short = [begin(first, "work", label="endless", until="never"), begin(first, "stuck", label="thread")]
        finishing = [begin(first, "work", label="brief", seconds=0.3), begin(first, "work", label="queued")]
        if ending == "SIGTERM":
            first.process.send_signal(signal.SIGTERM)
            first.process.wait(60)
    with launch(config) as second:
        assert [poll(second, task_id)["status"] for task_id in finishing] == ["completed"] * 2
        for task_id in cut_short:
            assert poll(second, task_id)["statusMessage"] == "The server stopped before the task had finished"


def test_a_worker_that_is_stopped_says_what_it_left_and_exits(tmp_path):
    config = write_config(tmp_path, drain=0.1, store="tasks.db", max_running=1)
    with launch(config) as front, working(config, stderr=subprocess.PIPE, text=True) as worker:
        assert worker.stderr.readline() == "mcp-ext: Ready for queued tasks\n"
        begin(front, "work", label="blocker", until="never")
        task_id = begin(front, "stuck", label="thread")
        wait_until(lambda: "thread" in notes(tmp_path))
        worker.terminate()
        assert worker.wait(60) == 0
        assert "The server stopped" in poll(front, task_id, ["failed"])["statusMessage"]


def test_work_and_workers_outlast_a_database_outage(tmp_path):
    with running_cluster() as cluster:
        config = write_config(tmp_path, store=cluster.url(), max_running=1)
        with launch(config) as front, working(config):
            task_ids = [begin(front, "work", label="a", until="go")]
            task_ids.append(begin(front, "work", label="b", until="during"))
            wait_until(lambda: len(notes(tmp_path)) == 2)
            cluster.stop()
            (tmp_path / "during").touch()
            for _ in range(3):  # Together they wait for longer than a heartbeat may be missing.
                assert "Check PostgreSQL" in front.request("tasks/get", {"taskId": task_ids[0]})["error"]["message"]
            cluster.start()
            wait_until(lambda: "result" in front.request("tasks/get", {"taskId": task_ids[0]}))
            assert poll(front, begin(front, "work", label="c"))["status"] == "completed"
            (tmp_path / "go").touch()
            assert [poll(front, task_id)["status"] for task_id in task_ids] == ["completed"] * 2
            wait_until(lambda: "works again" in front.stderr())
    assert sorted(notes(tmp_path)) == ["a", "b", "c"]
    beginning, end = front.stderr().splitlines()
    assert ("Check PostgreSQL" in beginning, "works again" in end) == (True, True)
