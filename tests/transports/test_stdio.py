import json
import os
import signal
import subprocess
import sys

import pytest

from tests.support.hosts import wait_until
from tests.support.processes import environment
from tests.support.wire import TIMEOUT, StdioClient

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and descriptors")
INITIALIZE = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


def lines(*calls):
    messages = [{"id": number, "method": name, "params": params} for number, (name, params) in enumerate(calls)]
    return b"".join(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n" for message in messages)


def test_what_is_printed_goes_to_stderr(stdio):
    stdio.result("print")
    assert stdio.others == []
    for source in ("a plugin", "the target", "print", "the descriptor", "a child"):
        assert f"noise from {source}" in stdio.stderr()


def test_blank_lines_crlf_and_a_byte_order_mark_are_read_as_meant(stdio):
    message = stdio.message("echo", {"value": 1})
    stdio.send(b"\n \r\n\xef\xbb\xbf" + json.dumps(message).encode() + b"\r\n")
    assert stdio.receive()["id"] == message["id"]


def test_ten_requests_and_then_the_end_of_input_give_ten_replies(command, mode):
    client = command.stdio(mode)
    if mode == "legacy":
        client.start("initialize", INITIALIZE)
    naps = [client.start("nap") for _ in range(10)]
    assert client.close() == 0
    assert all(client.reply_to(nap)["result"]["rested"] for nap in naps)
    assert "The probe has closed" in client.stderr()


@pytest.mark.parametrize("file", ["stdin", "stdout"])
def test_a_regular_file_can_be_either_end(command, tmp_path, file):
    requests = lines(("initialize", INITIALIZE), ("nap", {}), ("echo", {"value": "x" * 500_000})) + b"{"
    (tmp_path / "in").write_bytes(requests)
    with (tmp_path / "in").open("rb") as source, (tmp_path / "out").open("wb") as sink:
        ends = {"stdin": source, "stdout": subprocess.PIPE} if file == "stdin" else {"input": requests, "stdout": sink}
        done = subprocess.run(command.argv(), env=environment(command.env), timeout=TIMEOUT, check=True, **ends)
    messages = map(json.loads, (done.stdout or (tmp_path / "out").read_bytes()).splitlines())
    replies = {message["id"]: message for message in messages if "id" in message}
    assert replies[1]["result"]["rested"]
    assert len(replies[2]["result"]["value"]) == 500_000
    assert replies[None]["error"]["code"] == -32700


@posix_only
def test_an_input_that_is_already_non_blocking_is_not_taken_for_its_end(command, tmp_path):
    source, ours = os.pipe()
    os.set_blocking(source, False)
    with (output := tmp_path / "out").open("wb") as sink:
        process = subprocess.Popen(command.argv(), env=environment(command.env), stdin=source, stdout=sink)
    os.close(source)
    with process, os.fdopen(ours, "wb", 0) as requests:
        for sent in (1, 2):
            requests.write(lines(("ping", {})))
            wait_until(lambda: output.read_bytes().count(b"\n") == sent or process.poll() is not None)  # noqa: B023
    assert (process.returncode, output.read_bytes().count(b'"result"')) == (0, 2)


def test_requests_wait_for_the_handshake_and_a_question_ends_with_the_input(command):
    with command.stdio("legacy") as client:
        assert client.request("echo")["error"]["code"] == -32602
        client.open()
        asking = client.start("ask", {"what": "elicitation"})
        assert client.receive()["method"] == "elicitation/create"
        assert client.close() == 0
        assert "error" in client.reply_to(asking)
        assert "limits.drain" not in client.stderr()


def test_an_exit_in_a_background_task_stops_that_extension_alone(command):
    with command.stdio() as client:
        wait_until(lambda: "error" in client.request("exit"))
        assert client.result("echo", {"value": 1})["value"] == 1
        client.start("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
        assert client.receive()["method"] == "notifications/subscriptions/acknowledged"
        assert client.close() == 0
    assert "com.example/exiting (exiting-ext 1.0) has stopped" in client.stderr()
    assert "limits.drain" not in client.stderr(), "An open subscription held up the exit"


@posix_only
def test_sigterm_lets_a_running_request_finish_and_refuses_new_ones(command):
    with command.stdio() as client:
        held = client.start("hold", {"key": "k"})
        client.receive()
        client.process.terminate()
        wait_until(lambda: "shutting down" in str(client.request("echo")))
        client.notify("release", {"key": "k"})
        assert "result" in client.reply_to(held)
        assert client.process.wait(TIMEOUT) == 0
        assert "The probe has closed" in client.stderr()


@posix_only
def test_the_first_sigint_waits_for_requests_and_the_second_does_not(command):
    with command.stdio() as client:
        client.start("hold", {"key": "k"})
        client.receive()
        client.process.send_signal(signal.SIGINT)
        wait_until(lambda: "shutting down" in str(client.request("echo")))
        client.process.send_signal(signal.SIGINT)
        assert client.process.wait(TIMEOUT) == 1
    assert "limits.drain" not in client.stderr()


@posix_only
def test_a_terminal_can_be_the_input_and_stays_blocking(command):
    keyboard, terminal = os.openpty()
    with os.fdopen(keyboard, "wb", 0) as keys, os.fdopen(terminal, "rb") as stdin:
        keys.write(lines(("ping", {})) + b"\x04")
        argv, env = command.argv(), environment(command.env)
        done = subprocess.run(argv, env=env, stdin=stdin, capture_output=True, check=True, timeout=TIMEOUT)
        assert os.get_blocking(terminal)
    assert json.loads(done.stdout) == {"jsonrpc": "2.0", "id": 0, "result": {}}


def test_a_stuck_sync_tool_holds_up_the_exit_only_for_the_drain(command):
    with command.stdio(drain="100ms") as client:
        client.start("tools/call", {"name": "stuck", "_meta": {"progressToken": 1}})
        held = client.start("hold", {"key": "k"})
        assert {client.receive()["method"] for _ in range(2)} == {"holding", "notifications/progress"}
        assert client.close() == 0
        assert client.reply_to(held)["error"]["code"] == -32000
    assert "limits.drain" in client.stderr()
    assert "The probe has closed" in client.stderr()


def test_a_thread_that_python_would_wait_for_cannot_keep_the_process_alive(command):
    with command.stdio(drain="100ms") as client:
        client.start("stick")
        client.receive()
        assert client.close() == 1
    assert "The probe has closed" in client.stderr()


def test_fastmcp_is_served_by_run(tmp_path):
    (script := tmp_path / "serve.py").write_text(
        "import sys, fastmcp, mcp_ext_core\n"
        "server = fastmcp.FastMCP('fast')\n"
        "@server.tool\n"
        "def transport(ctx: fastmcp.Context) -> str: return ctx.transport\n"
        "@server.tool\n"
        "def exits(): sys.exit(3)\n"
        "print('noise')\n"
        "mcp_ext_core.Host(server).run()\n"
    )
    with StdioClient([sys.executable, script], env={"PYTHONUNBUFFERED": ""}) as client:
        assert client.request("tools/call", {"name": "exits"})["error"]["code"] == -32603
        assert client.result("tools/call", {"name": "transport"})["content"][0]["text"] == "stdio"
        assert client.close() == 0
