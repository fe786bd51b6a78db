"""Tasks under repeated `kill -9` of fronts and workers. For the full size: CHAOS_TASKS=1000 pytest THIS_FILE -s"""

import itertools
import os
import random
import time
from collections import Counter
from contextlib import ExitStack

import pytest

from tests.tasks.support import begin, launch, notes, poll, working, write_config

TASKS = int(os.environ.get("CHAOS_TASKS", "60"))
BETWEEN_KILLS = 30
MAX_RUNS = 3


@pytest.mark.timeout(180 + TASKS)
def test_no_task_is_lost_stuck_or_run_twice(tmp_path, store):
    chance = random.Random(4)
    options = {"default_mode": "when-slow", "slow_after": 0.01, "max_running": 5, "rerun": ["repeatable"]}
    config = write_config(tmp_path, store=store, max_runs=MAX_RUNS, **options)
    with config.open("a") as file:
        file.write('\nmodes = { work = "always", repeatable = "always" }')
    tools, kills = {}, 0
    with ExitStack() as stack:

        def new_front():
            stack.enter_context(front := launch(config))
            stack.callback(front.process.kill)
            return front

        fronts, workers = [new_front(), new_front()], [stack.enter_context(working(config))]
        for number in itertools.takewhile(lambda _: len(tools) < TASKS, itertools.count()):
            front = fronts[turn := chance.randrange(2)]
            tool = chance.choice(["work", "repeatable", "adopted"] if number % 10 == 9 else ["work", "repeatable"])
            arguments = {"label": str(number), "seconds": chance.uniform(0.2, 0.6)}
            if task_id := front.result("tools/call", {"name": tool, "arguments": arguments}).get("taskId"):
                tools[task_id] = tool, str(number)
            if number % BETWEEN_KILLS == BETWEEN_KILLS - 1:
                # One more is on its way as the front dies. It may exist or not, but it must not run twice either.
                front.start("tools/call", {"name": "work", "arguments": {"label": f"unanswered{number}"}})
                time.sleep(chance.uniform(0, 0.005))
                front.process.kill()
                fronts[turn] = new_front()
                kills += 1
                if number // BETWEEN_KILLS % 2:
                    workers[-1].kill()
                    workers.append(stack.enter_context(working(config)))
                    kills += 1
        ended = {task_id: poll(fronts[0], task_id) for task_id in tools}
        assert poll(fronts[1], begin(fronts[1], "work", label="last"))["status"] == "completed"

    runs = Counter(notes(tmp_path))
    repeatable = {label for tool, label in tools.values() if tool == "repeatable"}
    assert {label: count for label, count in runs.items() if count > (MAX_RUNS if label in repeatable else 1)} == {}
    for task_id, task in ended.items():
        tool, label = tools[task_id]
        if task["status"] == "completed":
            assert (task["result"]["content"][0]["text"], runs[label] > 0) == (label, True)
        else:
            assert "died" in task["error"]["message"]
    statuses = Counter(task["status"] for task in ended.values())
    rerun = sum(runs[label] > 1 for label in repeatable)
    assert statuses["failed"] or rerun, "No kill met a running task"
    print(f"\n{len(ended)} tasks, {kills} kills: {dict(statuses)}; {rerun} rerun")
