"""What stdio and HTTP have in common, on the wire of a real process."""

import json
import uuid

import pytest

from tests.support.hosts import wait_until
from tests.transports.probe import FAULTS


def still_serves(client):
    return client.result("echo", {"value": "é\u2028😀"})["value"] == "é\u2028😀"


def test_both_transports_show_the_same_tools_and_descriptors(stdio, http):
    assert stdio.opening == http.opening
    assert stdio.opening["capabilities"]["extensions"]["com.example/probe"] == {"version": "1.0"}
    assert stdio.result("tools/list") == http.result("tools/list")


@pytest.mark.parametrize("kind", FAULTS)
def test_a_faulty_method_fails_alone_and_shows_no_detail(client, kind):
    assert client.request("fault", {"kind": kind})["error"] == {"code": -32603, "message": "Internal server error"}
    assert still_serves(client)


@pytest.mark.parametrize("name", ["exits", "exits_async", "surrogate", "opaque"])
def test_a_faulty_tool_of_the_target_fails_alone(client, name):
    reply = client.request("tools/call", {"name": name})
    assert "error" in reply or reply["result"]["isError"]
    assert "secret" not in json.dumps(reply)
    assert still_serves(client)


def test_nan_is_sent_as_null(client):
    assert client.result("nan")["value"] is None


ECHO = '{"jsonrpc": "2.0", "id": "x", "method": "echo", "params": {"value": "%s"}}'


@pytest.mark.parametrize(
    ("line", "code"),
    [
        pytest.param(b"{not json", -32700, id="not JSON"),
        pytest.param((ECHO % "\xff").encode("latin-1"), -32700, id="Latin-1"),
        pytest.param((ECHO % "\ud800").encode(errors="surrogatepass"), -32700, id="encoded surrogate"),
        pytest.param(f"[{ECHO}]".encode(), -32600, id="batch"),
        pytest.param(b"[]", -32600, id="empty batch"),
        pytest.param(b"5", -32600, id="number"),
        pytest.param(b"{}", -32600, id="empty object"),
        pytest.param(b'{"jsonrpc": "2.0", "id": null, "method": "echo"}', -32600, id="null id"),
        pytest.param(b'{"jsonrpc": "2.0", "id": true, "method": "echo"}', -32600, id="boolean id"),
        pytest.param((ECHO % ("x" * 2**20)).encode(), -32600, id="over the limit"),
    ],
)
def test_a_bad_message_is_refused_with_a_null_id(client, line, code):
    client.send(line + b"\n")
    reply = client.receive()
    assert (reply["id"], reply["error"]["code"]) == (None, code)
    assert ("limits.message_size" in reply["error"]["message"]) == (len(line) > 2**20)
    assert still_serves(client)


@pytest.mark.parametrize(
    ("params", "code"),
    [('{"a": ' + "[" * 400 + "]" * 400 + "}", -32700), ('{"a": "\\ud800"}', -32700), ("[1]", -32600)],
    ids=["deep", "lone surrogate", "positional"],
)
def test_a_bad_request_whose_id_can_be_seen_is_answered_by_it(client, params, code):
    client.send(f'{{"jsonrpc": "2.0", "id": "bad", "method": "echo", "params": {params}}}\n'.encode())
    assert client.reply_to("bad")["error"]["code"] == code


def test_a_message_just_under_the_limit_is_served(client):
    assert client.result("echo", {"value": (value := "x" * (2**20 - 500))})["value"] == value


def test_progress_comes_before_the_result(client):
    assert client.result("tools/call", {"name": "count", "_meta": {"progressToken": "p"}})["content"]
    assert [other["params"]["progress"] for other in client.others] == [1, 2]


def test_notifications_cross_in_both_directions_while_a_request_runs(client):
    held = client.start("hold", key := {"key": uuid.uuid4().hex})
    assert client.receive() == {"jsonrpc": "2.0", "method": "holding", "params": key}
    assert still_serves(client)
    client.notify("release", key)
    assert "result" in client.reply_to(held)


def test_a_client_can_cancel(client):
    message = client.message("hold", {"key": (key := uuid.uuid4().hex)})
    call = client.send(message)
    client.receive()
    if call and client.is_modern:
        call.hang_up()
    else:
        client.notify("notifications/cancelled", {"requestId": message["id"]})
    wait_until(lambda: f"cancelled {key}" in client.result("events")["events"])


@pytest.mark.parametrize("mode", ["legacy"])
@pytest.mark.parametrize(
    ("what", "name", "answer"),
    [
        ("elicitation", "elicitation/create", {"action": "decline"}),
        ("sampling", "sampling/createMessage", {"role": "user", "model": "m", "content": {"type": "text", "text": ""}}),
    ],
)
def test_a_handler_can_ask_its_client(client, what, name, answer):
    asking = client.start("ask", {"what": what})
    question = client.receive()
    assert question["method"] == name
    client.send({"jsonrpc": "2.0", "id": question["id"], "result": answer})
    assert client.reply_to(asking)["result"] == answer


@pytest.mark.parametrize("mode", ["legacy"])
def test_requests_past_the_limit_are_refused_until_others_finish(client):
    key = {"key": uuid.uuid4().hex}
    held = [client.start("hold", key) for _ in range(20)]
    assert [client.receive()["method"] for _ in held] == ["holding"] * 20
    assert "limits.requests_in_flight" in client.request("echo")["error"]["message"]
    client.notify("release", key)
    assert all("result" in client.reply_to(request_id) for request_id in held)
    assert still_serves(client)


def test_fastmcp_is_not_imported_for_another_target(client):
    assert "fastmcp" not in client.result("modules")["modules"]
