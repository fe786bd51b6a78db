"""The conformance suite's scenarios for Tasks, on each store."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.conformance.suite import failed, passed, run_suite
from tests.support.hosts import config_file
from tests.support.postgresql import postgresql, postgresql_url  # noqa: F401
from tests.support.processes import MCP_EXT, serving

SERVER = Path(__file__).with_name("tasks_server.py")
# `tasks-status-notifications` always skips. tests/tasks/test_notifications.py covers its subject.
SCENARIOS = [
    "tasks-lifecycle",
    "tasks-capability-negotiation",
    "tasks-wire-fields",
    "tasks-request-state-removal",
    "tasks-mrtr-input",
    "tasks-request-headers",
    "tasks-dispatch-and-envelope",
    "tasks-required-task-error",
    "tasks-mrtr-composition",
]
CONFIG = """
[extensions."io.modelcontextprotocol/tasks"]
store = "${STORE}"

[extensions."io.modelcontextprotocol/tasks".modes]
slow_compute = "always"
failing_job = "required"
protocol_error_job = "always"
confirm_delete = "always"
multi_input = "always"
"""


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_all_44_checks_pass(kind, tmp_path, request):
    store = "tasks.db" if kind == "sqlite" else request.getfixturevalue("postgresql_url")
    command = [*MCP_EXT, "serve", SERVER, "--config", config_file(tmp_path, CONFIG)]
    with serving(lambda port: [*command, "--http", port], env={"STORE": store}) as served:
        with ThreadPoolExecutor(3) as pool:  # The scenarios mostly sleep.
            found = pool.map(lambda scenario: run_suite(served.url, scenarios=[scenario]), SCENARIOS)
        checks = {name: check for some in found for name, check in some.items()}
        assert failed(checks) == {}, served.stderr()
    assert len(passed(checks)) == len(checks) == 44
