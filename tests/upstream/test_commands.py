"""A command's environment, start, death and end."""

import json
import signal
import sys
import time
from contextlib import suppress

import psutil
import pytest

from mcp_ext_core import Host, HostError, Upstream
from tests.support.hosts import config_file, wait_until
from tests.support.processes import MCP_EXT
from tests.support.wire import StdioClient
from tests.upstream.stage import (
    call,
    is_running,
    over_http,
    over_stdio,
    seen,
    serving,
    start,
    subscribe,
    take,
    want_logs,
)


def test_a_command_inherits_all_but_the_hosts_own_variables(stage, monkeypatch):
    for name in ("API_KEY", "MCP_EXT_SECRET", "HOSTS_OWN", "LISTED"):
        monkeypatch.setenv(name, f"{name.lower()}.example")
    (stage.folder / "work").mkdir()
    text = (
        '[http]\nallowed_origins = ["https://${HOSTS_OWN}"]\n[upstream]\ncwd = "work"\nenv = { LISTED = "${LISTED}" }'
    )
    with serving(stage.command("old"), config_file(stage.folder, text)) as url, over_http(url, "auto") as client:
        found = seen(client, ["environment"])
    assert found["cwd"] == str(stage.folder / "work")
    assert {name for name, value in found["environment"].items() if value.endswith(".example")} == {"API_KEY", "LISTED"}


@pytest.mark.parametrize(
    ("upstream", "message"),
    [
        (["no-such-server", "--token", "s3cret"], r"`no-such-server --token \*\*\*`.* Install it"),
        (["npx some-server"], "as separate words"),
        (Upstream(command=[sys.executable], cwd="/no/such/folder"), "no folder /no/such/folder"),
        ([], "The command is empty"),
    ],
)
def test_a_command_that_cannot_run_is_named_before_serving(upstream, message):
    with pytest.raises(HostError, match=message):
        Host(upstream).asgi()


def test_a_command_that_exits_at_once_is_reported_to_the_client_with_its_last_words(mode):
    command = ["sh", "-c", "echo 'Set API_KEY' | tr a-z A-Z >&2; exit 7"]
    with StdioClient([*MCP_EXT, "serve", "--", *command], mode) as client:
        with pytest.raises(AssertionError, match=r"(?s)`sh -c .*exited with status 7.*SET API_KEY"):
            client.open()
        assert client.close() == 1
        assert "Traceback" not in client.stderr()


async def test_a_command_that_never_answers_is_given_up(tmp_path):
    host = Host(["sh", "-c", "cat >/dev/null"], config=config_file(tmp_path, "[limits]\nstart = 0.2"))
    with pytest.raises(HostError, match=r"did not answer in 0.2 s \(limits.start\)"):
        async with host.running():
            pass


def test_a_banner_and_stray_prints_are_skipped(stage, era):
    command = ["sh", "-c", """printf 'Welcome!\\r\\n\\n[1]\\n{"level": "info"}\\n\\377\\n'; exec "$@" """, "sh"]
    with serving([*command, *stage.command(era)]) as url, over_http(url, "auto") as client:
        assert seen(client, ["print", "debug: here"])


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (["print", '{"jsonrpc": "2.0", "id": ID, "result": {"value": NaN}}'], "cannot be read"),
        (["print", '{"jsonrpc": "2.0", "id": ID, "result": 5}'], "cannot be read"),
        (["text", 200_000], "limits.message_size"),
    ],
)
def test_an_answer_that_cannot_be_read_fails_its_call_and_the_process_lives_on(stage, step, message):
    config = config_file(stage.folder, '[limits]\nmessage_size = "100 kB"')
    with serving(stage.command("old"), config) as url, over_http(url, "legacy") as client:
        process = seen(client)["by"]
        assert message in client.request(*call(step))["error"]["message"]
        assert seen(client)["by"] == process


def test_http_clients_are_not_shown_the_command_or_its_output(stage):
    with stage.serving("old") as url, over_http(url, "auto") as client:
        error = client.request(*call(["die", "password=hunter2"]))["error"]
    assert error == {"code": -32603, "message": "The upstream failed; see the server's log"}


def test_a_new_process_gets_the_sessions_subscriptions_and_level(stage, era):
    with stage.serving(era) as url, over_http(url, "legacy") as client:
        subscribe(client, "file:///a")
        want_logs(client, "error")
        client.request(*call(["die", ""]))
        found = seen(client, ["change", "file:///a"])
        take(client, "notifications/resources/updated")
    assert '"error"' in json.dumps([entry for entry in stage.journal() if entry["by"] == found["by"]])


def test_a_listener_learns_that_the_process_has_died(stage, era):
    with stage.serving(era) as url, over_http(url, "auto") as client:
        subscribe(client, "file:///a")
        listening = client.message("ping")["id"] - 1
        client.request(*call(["die", ""]))
        assert client.reply_to(listening)["error"]["code"] == -32603


def test_restarts_back_off(stage):
    with stage.serving("new") as url, over_http(url, "auto") as client:
        began = time.monotonic()
        for _ in range(4):
            client.request(*call(["die", ""]))
        assert time.monotonic() - began >= 0.25 + 0.5
        assert seen(client)


@pytest.mark.parametrize(("mode", "era"), [("auto", "new"), ("auto", "old"), ("legacy", "new")])
def test_behind_stdio_one_process_stays_until_it_dies_and_its_call_is_not_repeated(stage, era, mode):
    config = config_file(stage.folder, "[upstream]\nidle = 0.02")
    with over_stdio(stage.command(era), mode, "--config", config, capabilities={"sampling": {}}) as client:
        gate = stage.gate()
        process = seen(client, ["later", *gate.steps, ["notify", "org.puppet/news", {}]])["by"]
        time.sleep(0.2)
        gate.open()
        take(client, "org.puppet/news")
        assert seen(client)["by"] == process
        assert stage.processes() == {process}

        error = client.request(*call(["die", "Out of cheese"]))["error"]
        assert error["code"] == -32603
        assert all(part in error["message"] for part in ("puppet.py", "exited with status 3", "Out of cheese"))
        successor = seen(client)["by"]
    assert successor != process
    assert [entry["by"] for entry in stage.journal("tools/call")] == [process, process, process, successor]


@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGKILL], ids=["EOF", "SIGTERM", "SIGKILL"])
def test_nothing_of_a_stubborn_command_outlives_the_host(stage, ending):
    with over_stdio(stage.command("old"), "legacy") as client:
        found = seen(client, ["be_stubborn"])
        in_group, outside = found["children"]
        escaped = psutil.Process(outside)
        if ending:
            client.process.send_signal(ending)
            client.process.wait()
        else:  # Calls in flight are answered first.
            requests = [client.start(*call()) for _ in range(10)]
            assert client.close() == 0
            assert all("result" in client.reply_to(request_id) for request_id in requests)
    if ending == signal.SIGKILL:  # Only a living host can find it.
        escaped.kill()
    wait_until(lambda: not any(map(is_running, (found["by"], in_group, outside))))


def test_cancelled_calls_do_not_pile_up_for_a_command_that_does_not_read(stage):
    with stage.serving("new") as url, over_http(url, "legacy") as client:
        process = psutil.Process(seen(client)["by"])
        process.suspend()
        for _ in range(6):
            request_id, cancel = start(client, *call(padding="x" * 6_000_000))
            wait_until(lambda cancel=cancel, awaited=request_id: cancel() or has_answered(client, awaited))
        process.resume()
        seen(client)
    assert len(stage.journal("tools/call")) < 1 + 6 + 1


def has_answered(client, request_id):
    with suppress(TimeoutError):
        return client.receive(0.1)["id"] == request_id
