"""Each stated limit, far exceeded, in a host that the kernel would stop for too much memory or processor time.

Sizes are at their defaults, and waiting times are short. LIMITS_COUNT=10000 puts the counts at their defaults too.
"""

import http.client
import json
import os
import socket
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest

from tests.faults import upstream
from tests.faults.upstream import LEGACY, MODERN
from tests.support.hosts import config_file, wait_until
from tests.support.processes import LOOPBACK, MCP_EXT, require_program, serving
from tests.support.wire import TIMEOUT, HttpClient, StdioClient

MEBIBYTE = 2**20
CAP = 400
"""In MiB. A host needs about 100 to start."""
CPU_SECONDS = 60
COUNT = int(os.environ.get("LIMITS_COUNT", "500"))
TASKS = "io.modelcontextprotocol/tasks"
ASKABLE = {"elicitation": {"form": {}}}
HEAD = (
    f"POST /mcp HTTP/1.1\r\nHost: {LOOPBACK}\r\nContent-Type: application/json\r\n"
    "Accept: application/json, text/event-stream\r\n"
).encode()


@pytest.fixture
def capped(tmp_path):
    """The command of a host. Its upstream inherits the caps."""

    def command(*words, config="", versions=(), target=None):
        caps = [require_program("prlimit"), f"--data={CAP * MEBIBYTE}", f"--cpu={CPU_SECONDS}"]
        target = ["--", *upstream.command(tmp_path / "ledger", *versions)] if target is None else target
        return [*caps, *MCP_EXT, "serve", "--config", config_file(tmp_path, config), *words, *target]

    return command


@contextmanager
def opened(command, mode="auto", **options):
    with StdioClient(command, mode, **options) as client:
        client.open()
        yield client


def calling(tool="call", **arguments):
    return "tools/call", {"name": tool, "arguments": {"tag": "tag", **arguments}}


def is_served(client):
    return client.result(*calling())["content"][0]["text"] == "tag"


def refusal(reply):
    return reply["error"]["message"]


def response_on(connection):
    with closing(http.client.HTTPResponse(connection)) as response:
        response.begin()
        return response.status, response.read()


def test_a_line_larger_than_memory_is_refused_before_its_end(capped):
    with opened(capped()) as client:
        for number in range(2 * CAP):
            client.send(b"." * MEBIBYTE)
            if number == 64:
                assert "limits.message_size" in refusal(client.receive())
        client.send(b"\n")
        assert is_served(client)


def test_a_message_just_under_the_limit_passes_in_each_direction(capped):
    with opened(capped()) as client:
        assert client.result(*calling(padding="." * 63 * MEBIBYTE))["content"][0]["text"] == "tag"
        assert len(client.result(*calling(size=63 * MEBIBYTE))["content"][0]["text"]) == 63 * MEBIBYTE + 3


def test_an_upstreams_line_larger_than_memory_fails_its_call(capped):
    with opened(capped()) as client:
        assert "limits.message_size" in refusal(client.request(*calling(babbles=2 * CAP)))
        assert is_served(client)


def test_a_body_larger_than_memory_is_refused_and_the_connection_lives_on(capped):
    chunk = b"%x\r\n%b\r\n" % (MEBIBYTE, b"." * MEBIBYTE)
    framings = [
        (b"Content-Length: %d" % (2 * CAP * MEBIBYTE), b"." * MEBIBYTE, b""),
        (b"Transfer-Encoding: chunked", chunk, b"0\r\n\r\n"),
    ]
    with (
        serving(lambda port: capped("--http", port)) as host,
        socket.create_connection((LOOPBACK, host.port), TIMEOUT) as connection,
    ):
        for header, piece, end in framings:
            connection.sendall(b"%b%b\r\n\r\n" % (HEAD, header))
            for number in range(2 * CAP):
                connection.sendall(piece)
                if number == 64:
                    status, body = response_on(connection)
                    assert (status, "limits.message_size" in refusal(json.loads(body))) == (413, True)
            connection.sendall(end)
        connection.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert response_on(connection)[0] == 200


@pytest.mark.parametrize("piece", [b"." * 2**16, b"a\r\nX-More: " * 2**12], ids=["one", "many"])
def test_headers_larger_than_memory_are_refused(capped, piece):
    with serving(lambda port: capped("--http", port)) as host, HttpClient(host.url) as client:
        with socket.create_connection((LOOPBACK, host.port), TIMEOUT) as connection:
            with suppress(ConnectionError):
                connection.sendall(HEAD + b"X-More: ")
                for _ in range(2 * CAP * MEBIBYTE // len(piece)):
                    connection.sendall(piece)
            assert response_on(connection)[0] == 431
        assert is_served(client)


def test_requests_past_those_in_flight_are_refused(capped):
    with opened(capped(config=f"limits.requests_in_flight = {COUNT}")) as client:
        held = [client.start(*calling(holds=True)) for _ in range(COUNT)]
        for request_id in [client.start(*calling()) for _ in range(COUNT)]:
            reply = client.receive()
            assert (reply["id"], "limits.requests_in_flight" in refusal(reply)) == (request_id, True)
        for request_id in held:
            client.notify("notifications/cancelled", {"requestId": request_id})
        wait_until(lambda: "result" in client.request(*calling()))


def test_sessions_past_the_most_are_refused(capped):
    hello = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": {"name": "one of many", "version": "1"}}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}).encode()
    with (
        serving(lambda port: capped("--http", port, config=f"http.max_sessions = {COUNT}", target=[])) as host,
        HttpClient(host.url, "legacy") as first,
    ):
        first.open()
        outcomes = Counter()
        for _ in range(2 * COUNT // 100):
            with ExitStack() as stack:
                address = LOOPBACK, host.port
                connections = [stack.enter_context(socket.create_connection(address, TIMEOUT)) for _ in range(100)]
                for connection in connections:
                    connection.sendall(b"%bContent-Length: %d\r\n\r\n%b" % (HEAD, len(body), body))
                outcomes.update(
                    (status, b"http.max_sessions" in text) for status, text in map(response_on, connections)
                )
        assert outcomes == {(200, False): COUNT - 1, (503, True): COUNT + 1}
        assert first.result("ping") == {}


def test_clients_past_the_most_processes_are_refused_until_one_is_free(capped):
    with serving(lambda port: capped("--http", port)) as host, ExitStack() as stack:
        kinds = [{"experimental": {f"kind{number}": {}}} for number in range(64)]
        clients = [stack.enter_context(HttpClient(host.url, capabilities=kind)) for kind in kinds]
        for client in clients[:32]:
            method, params = calling(holds=True, progress=1)
            client.start(method, params | {"_meta": {"progressToken": 1}})
            assert client.receive()["method"] == "notifications/progress"
        for client in clients[32:]:
            assert "upstream.max_connections" in refusal(client.request(*calling()))
        clients[0].close()
        wait_until(lambda: "result" in clients[-1].request(*calling()))


def test_an_upstream_that_never_stops_asking_fails_its_call(capped):
    with opened(capped(versions=[MODERN]), "legacy", capabilities=ASKABLE) as client:
        client.start(*calling(asks=10**6))
        questions = 0
        while "method" in (message := client.receive()):
            questions += 1
            client.send(
                {"jsonrpc": "2.0", "id": message["id"], "result": {"action": "accept", "content": {"word": "tag"}}}
            )
        assert (questions, "100 rounds" in refusal(message)) == (100, True)
        assert is_served(client)


def test_tasks_past_those_running_and_queued_are_refused(capped):
    config = f"""
        limits.drain = 0.1
        [extensions."{TASKS}"]
        modes = {{ job = "always", call = "never" }}
        max_running = {COUNT // 10}
        max_queued = {COUNT}
    """
    most = COUNT // 10 + COUNT
    with opened(capped(config=config), capabilities={"extensions": {TASKS: {}}}) as client:
        replies = []
        while len(replies) < 2 * COUNT:
            replies += [client.receive() for _ in [client.start(*calling("job", holds=True)) for _ in range(500)]]
        task_ids = [reply["result"]["taskId"] for reply in replies if "result" in reply]
        assert len(task_ids) == most
        assert all("max_running + max_queued" in refusal(reply) for reply in replies if "error" in reply)
        listening = client.request("subscriptions/listen", {"notifications": {"taskIds": task_ids * 10}})
        assert "at most 1000" in refusal(listening)
        assert is_served(client)
        client.result("tasks/cancel", {"taskId": max(task_ids)})  # The newest, which is queued.
        assert "taskId" in client.result(*calling("job"))


def test_an_upstream_that_never_answers_stops_the_start(capped):
    silent = ["--", sys.executable, "-c", "import sys; sys.stdin.read()"]
    with StdioClient(capped(config="limits.start = 1", target=silent)) as client:
        assert "limits.start" in refusal(client.request("server/discover"))


def test_a_call_that_never_ends_does_not_hold_up_the_exit(capped):
    with opened(capped(config="limits.drain = 0.2")) as client:
        request_id = client.start(*calling(holds=True))
        assert client.close() == 0
        assert "error" in client.reply_to(request_id)


@pytest.mark.parametrize(("files", "size", "limit"), [(5120, 0, "max_files"), (1, 10 * CAP * MEBIBYTE, "max_size")])
def test_a_skill_over_a_limit_stops_the_start(capped, tmp_path, files, size, limit):
    (skill := tmp_path / "skills" / "large").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: large\ndescription: Too large.\n---\n")
    for number in range(files):
        with (skill / f"{number}.txt").open("w") as file:
            file.truncate(size)
    command = capped(config='[extensions."io.modelcontextprotocol/skills"]\ndirectories = ["skills"]', target=[])
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=TIMEOUT)
    assert (done.returncode, limit in done.stderr) == (1, True), done.stderr
