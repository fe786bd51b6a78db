import socket
import subprocess
import sys
import uuid

import pytest

from mcp_ext_core import Host, HostError, connect
from tests.support.hosts import config_file, hosting, listening, wait_until
from tests.support.processes import LOOPBACK, environment
from tests.support.wire import TIMEOUT, HttpClient
from tests.transports.probe import Probe

legacy = pytest.mark.parametrize("mode", ["legacy"])
modern = pytest.mark.parametrize("mode", ["auto"])


def status(client, headers=None, name="echo", params=None):
    return client.send(client.message(name, params), headers).status


async def test_the_sdks_client_sees_and_calls_an_extension(served, mode):
    async with connect(served.url, mode=mode) as client:
        assert client.supports(Probe.identifier)
        assert (await client.call("named", {"name": "é"}, name_param="name"))["name"] == "é"


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Host": "localhost:1", "Origin": "http://localhost:6274"}, 200),
        ({"Host": "rebound.example"}, 421),
        ({"Host": "localhost.rebound.example:80"}, 421),
        ({"Origin": "https://elsewhere.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "Application/JSON; charset=utf-8"}, 200),
        ({"Accept": "text/html"}, 406),
        ({"MCP-Protocol-Version": "1999-01-01"}, 400),
    ],
    ids=str,
)
def test_headers_are_checked_on_every_request(http, headers, expected):
    assert [status(http, headers) for _ in range(2)] == [expected] * 2
    assert status(http) == 200


def test_more_hosts_and_origins_can_be_allowed(tmp_path):
    config = config_file(
        tmp_path, '[http]\nallowed_hosts = ["mcp.example"]\nallowed_origins = ["https://app.example/"]'
    )
    with listening(hosting(Probe(), config=config).asgi()) as url, HttpClient(url) as client:
        assert status(client, {"Host": "mcp.example:8443", "Origin": "https://app.example"}) == 200
        assert b"http.allowed_hosts" in client.send(client.message("echo"), {"Host": "other.example"}).body


@pytest.mark.parametrize("address", ["0.0.0.0:8000", "[::]:8000", "mcp.example:8000"])
def test_an_address_beyond_loopback_is_refused_without_authentication(address, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *args, **kwargs: pytest.fail("It tried to listen"))
    monkeypatch.setattr("mcp_ext_core.host.log_to_stderr", lambda: None)
    with pytest.raises(HostError, match=r"no authentication.*--allow-unauthenticated"):
        Host().run(http=address)


def test_a_port_in_use_is_named(command):
    with socket.create_server((LOOPBACK, 0)) as taken:
        argv = [*command.argv(), "--http", str(port := taken.getsockname()[1])]
        done = subprocess.run(argv, env=environment(command.env), capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == 1
    assert f"Cannot listen on 127.0.0.1:{port}" in done.stderr
    assert "Traceback" not in done.stderr


def test_other_verbs_and_paths_are_refused(http):
    assert http.http("PUT").status == 405
    assert http.http("GET", path="/other").status == 404


def test_a_body_of_undeclared_length_is_held_to_the_limit(http):
    assert http.http("POST", iter([b" " * 2**19] * 3)).status == 413


@modern
def test_routing_headers_must_match_the_body(http):
    assert status(http, {"Mcp-Method": "tools/list"}) == 400
    assert status(http, {"Mcp-Name": "other"}, "named", {"name": "this"}) == 400
    assert status(http, name="unknown") == 404
    assert status(http, name="hold") == 200  # Wrong params are the handler's answer, not a wrong envelope.


@modern
def test_an_answer_with_nothing_before_it_is_plain_json_with_no_session(http):
    call = http.send(http.message("echo"))
    assert (call.headers["Content-Type"], call.headers["Mcp-Session-Id"]) == ("application/json", None)
    assert http.http("GET").status == 405


@legacy
def test_a_session_is_required_and_can_be_deleted(http):
    assert status(http, {"Mcp-Session-Id": None}) == 400
    assert status(http, {"Mcp-Session-Id": "unknown"}) == 404
    stream = http.http("GET")
    assert stream.status == 200
    call = http.send(http.message("hold", {"key": "never"}))
    assert call.status == 200
    assert http.http("DELETE").status == 200
    assert b"Connection closed" in call.body
    assert b"data:" not in stream.body
    assert status(http) == 404


@legacy
def test_the_get_stream_carries_what_belongs_to_no_request(http):
    http.result("broadcast")
    assert http.others == []
    stream = http.http("GET")
    assert http.receive()["method"] == "notifications/tools/list_changed"
    second = http.http("GET")
    assert second.status == 409
    stream.hang_up()
    wait_until(lambda: http.http("GET").status == 200)
    http.start("broadcast")
    wait_until(lambda: http.receive().get("method") == "notifications/tools/list_changed")


@legacy
def test_in_a_session_a_lost_connection_cancels_nothing_and_its_id_stays_taken(http):
    message = http.message("hold", {"key": (key := uuid.uuid4().hex)})
    call = http.send(message)
    http.receive()
    call.hang_up()
    assert http.send(message).status == 409
    http.result("nap")
    http.notify("release", {"key": key})
    wait_until(lambda: f"finished {key}" in http.result("events")["events"])


def test_sessions_are_limited_and_an_idle_one_makes_room(tmp_path):
    config = config_file(tmp_path, '[http]\nmax_sessions = 1\nsession_idle = "500ms"')
    with listening(hosting(Probe(), config=config).asgi()) as url:
        first, second, failed = (HttpClient(url, "legacy") for _ in range(3))
        assert "error" in failed.request("initialize")
        first.open()
        assert first.http("GET").status == 200
        refusal = second.send(second.message("initialize"))
        assert (refusal.status, b"http.max_sessions" in refusal.body) == (503, True)
        first.close()
        wait_until(lambda: status(HttpClient(url, "legacy"), name="initialize") != 503)
        assert status(first) == 404


def test_older_clients_can_be_served_without_sessions(tmp_path):
    config = config_file(tmp_path, "http.stateless = true")
    with listening(hosting(Probe(), config=config).asgi()) as url, HttpClient(url, "legacy") as client:
        assert Probe.identifier in client.open()["capabilities"]["extensions"]
        held = client.start("hold", {"key": "k"})
        client.notify("release", {"key": "k"})
        assert "result" in client.reply_to(held)
        assert client.session_id is None
        assert client.http("GET").status == 405


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGTERM")
def test_sigterm_lets_requests_finish_and_waits_for_no_stream(command):
    with command.http() as served, HttpClient(served.url) as new, HttpClient(served.url, "legacy") as old:
        old.open()
        assert old.http("GET").status == 200
        assert status(new, name="subscriptions/listen", params={"notifications": {"toolsListChanged": True}}) == 200
        naps = [client.send(client.message("nap")) for client in (old, new)]
        assert [nap.status for nap in naps] == [200, 200]
        served.process.terminate()
        assert all(b'"rested":true' in nap.body for nap in naps)
        assert served.process.wait(TIMEOUT) == 0
        assert "The probe has closed" in served.stderr()
        assert "limits.drain" not in served.stderr()


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGTERM")
def test_a_stuck_sync_tool_holds_up_the_exit_only_for_the_drain(command):
    with command.http(drain="100ms") as served, HttpClient(served.url) as client:
        assert status(client, name="tools/call", params={"name": "stuck", "_meta": {"progressToken": 1}}) == 200
        held = client.start("hold", {"key": "k"})
        assert {client.receive()["method"] for _ in range(2)} == {"holding", "notifications/progress"}
        served.process.terminate()
        assert client.reply_to(held)["error"]["code"] == -32000
        assert served.process.wait(TIMEOUT) == 0
        assert "limits.drain" in served.stderr()
        assert "The probe has closed" in served.stderr()
