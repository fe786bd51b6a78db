"""What is translated where the client and the upstream are of different eras."""

import sys
from datetime import timedelta

import pytest

from tests.support.hosts import config_file
from tests.upstream.puppet import META
from tests.upstream.stage import (
    ASKABLE,
    Stage,
    accept,
    call,
    converse,
    elicit,
    notified,
    over_http,
    over_stdio,
    seen,
    serving,
    start,
    take,
    want_logs,
)

PAGE = {"mode": "url", "url": "https://example.com/login", "message": "Log in"}


def failing(code, data=None):
    return call(["reply", {"error": {"code": code, "message": "No", "data": data}}])


def answering(asked):
    responses = {key: accept(question) for key, question in asked["inputRequests"].items()}
    return {"inputResponses": responses, "requestState": asked["requestState"]}


@pytest.fixture(scope="module")
def old_stage(tmp_path_factory):
    return Stage(tmp_path_factory.mktemp("old"))


@pytest.fixture(scope="module")
def old_url(old_stage):
    with old_stage.serving("old") as url:
        yield url


@pytest.fixture
def newer(old_url):
    """A 2026-07-28 client of an upstream that knows only `initialize`."""
    with over_http(old_url, "auto", capabilities=ASKABLE) as client:
        yield client


@pytest.fixture(scope="module")
def new_url(tmp_path_factory):
    with Stage(tmp_path_factory.mktemp("new")).serving("new") as url:
        yield url


@pytest.fixture
def older(new_url):
    """The reverse."""
    with over_http(new_url, "legacy", capabilities=ASKABLE | {"extensions": {f"{META}tasks": {}}}) as client:
        yield client


@pytest.mark.parametrize(
    ("sent", "arrives"),
    [(-32002, -32602), (-32042, -32603), (-32020, -32603), (-32021, -32603), (-32099, -32603), (-32019, -32019)],
)
def test_a_newer_client_gets_no_code_that_its_era_forbids(newer, sent, arrives):
    error = newer.request(*failing(sent, {"why": 1}))["error"]
    assert (error["code"], error["data"]) == (arrives, {"why": 1})


def test_the_error_that_demands_a_visit_becomes_a_round(newer, old_url):
    method, params = failing(-32042, {"elicitations": [PAGE | {"elicitationId": "1"}]})
    [(key, question)] = newer.result(method, params)["inputRequests"].items()
    assert question == {"method": "elicitation/create", "params": PAGE}
    assert "result" in newer.request(method, call()[1] | {"inputResponses": {key: {"action": "accept"}}})
    assert "error" in newer.request(method, call()[1] | {"inputResponses": {key: {"action": "decline"}}})

    with over_http(old_url, "auto") as without_browser:
        error = without_browser.request(method, params)["error"]
    assert (error["code"], error["data"]) == (-32021, {"requiredCapabilities": {"elicitation": {"url": {}}}})


@pytest.mark.parametrize("key", ["Name", "URI", "argument\u017f", "_Meta"])
def test_a_param_that_only_case_tells_from_a_guarded_one_is_refused(newer, older, key):
    method, params = call()
    for client in (newer, older):
        error = client.request(method, params | {key: "wipe"})["error"]
        assert (error["code"], key in error["message"]) == (-32602, True)
        assert client.result("org.puppet/run", {key: "own"})["structuredContent"]["params"][key] == "own"


def test_an_older_upstream_sees_no_envelope(newer):
    assert seen(newer, meta={"mine": 1, f"{META}logLevel": "info"})["params"]["_meta"] == {"mine": 1}


def test_a_newer_client_gets_only_the_logs_that_its_request_asks_for(newer, old_stage):
    steps = ["log", "debug", "quiet"], ["log", "error", "loud"]
    for level in ("debug", "error", None):
        seen(newer, *steps, meta=want_logs(newer, level) if level else {})
    assert [log["data"] for log in notified(newer, "notifications/message")] == ["quiet", "loud", "loud"]
    old_stage.heard("logging/setLevel", level="debug")


def test_a_request_state_is_good_for_one_retry_of_its_own_request(newer):
    method, params = call(elicit("Sure?"))
    retry = answering(newer.result(method, params))
    assert newer.request(method, call(elicit("Other?"))[1] | retry)["error"]["code"] == -32602
    assert newer.result(method, params | retry)["structuredContent"]["answers"][0]["content"] == {"to": "Sure?"}
    assert newer.request(method, params | retry)["error"]["code"] == -32602


def test_a_question_that_a_retry_leaves_open_is_asked_again(newer):
    method, params = call(elicit("Sure?"))
    first = newer.result(method, params)
    second = newer.result(method, params | {"requestState": first["requestState"]})
    assert second["inputRequests"] == first["inputRequests"]
    assert newer.result(method, params | answering(second))["resultType"] == "complete"


def test_a_call_whose_question_gets_no_answer_is_cancelled(stage):
    with (
        stage.serving("old", answer_within=timedelta(milliseconds=50)) as url,
        over_http(url, "auto", capabilities=ASKABLE) as client,
    ):
        method, params = call(elicit("Anyone?"))
        asked = client.result(method, params)
        stage.heard("notifications/cancelled", requestId=stage.heard("tools/call")["id"])
        assert "expired" in client.request(method, params | answering(asked))["error"]["message"]


def test_a_question_outlives_the_other_call_that_carried_it(stage, tmp_path):
    config = config_file(tmp_path, "upstream.answer_within = 0.05")
    with over_stdio(stage.command("old"), "auto", "--config", config, capabilities=ASKABLE) as client:
        gate, never = stage.gate(), stage.gate()
        asking = client.start(*call(*gate.steps, elicit("Sure?")))
        gate.wait()
        bystander = client.start(*call(*never.steps))
        never.wait()
        gate.open()
        assert client.reply_to(bystander)["result"]["resultType"] == "input_required"  # Which is left to expire.
        assert client.reply_to(asking)["result"]["resultType"] == "input_required"
        never.open()


@pytest.mark.parametrize("answered_in", ["the first round", "the second"])
def test_a_question_is_put_again_soon_after_the_call_that_carried_it_has_ended(stage, tmp_path, answered_in):
    config = config_file(tmp_path, "upstream.answer_within = 10")
    with over_stdio(stage.command("old"), "auto", "--config", config, capabilities=ASKABLE) as client:
        gates = stage.gate(), stage.gate()
        asking, bystander = call(*gates[0].steps, elicit("Sure?")), call(*gates[1].steps)
        started = []
        for request, gate in zip((asking, bystander), gates, strict=True):
            started.append(client.start(*request))
            gate.wait()
        gates[0].open()
        first = client.reply_to(started[1])["result"]
        gates[1].open()
        second = client.reply_to(started[0])["result"]
        assert first["inputRequests"] == second["inputRequests"]

        retries = [bystander[1] | answering(first), asking[1] | answering(second)]
        for params in retries if answered_in == "the first round" else reversed(retries):
            assert client.result("tools/call", params)["resultType"] == "complete"
    assert len([entry for entry in stage.journal() if "method" not in entry]) == 1


def test_a_question_that_the_client_cannot_take_is_refused(old_url):
    with over_http(old_url, "auto") as client:
        assert seen(client, elicit("Sure?"))["answers"][0]["code"] == -32601


def test_the_bridge_waits_for_a_tool_that_demands_an_old_task(newer, old_stage):
    reply, questions = converse(newer, *call(elicit("Go on?"), name="slow"))
    assert len(questions) == len(reply["result"]["structuredContent"]["answers"]) == 1
    assert f"{META}related-task" not in reply["result"]["_meta"]
    assert newer.request("tasks/list")["error"]["code"] == -32601


def test_cancelling_that_wait_cancels_the_task(newer, old_stage):
    gate = old_stage.gate()
    _, cancel = start(newer, *call(*gate.steps, name="slow"))
    gate.wait()
    cancel()
    old_stage.heard("tasks/cancel", **old_stage.journal("tasks/result")[-1]["params"])
    gate.open()


def test_old_tasks_pass_through_for_a_client_of_their_era(old_url):
    with over_http(old_url, "legacy") as client:
        method, params = call(name="slow")
        task = client.result(method, params | {"task": {"ttl": 60_000}})["task"]
        handle = {"taskId": task["taskId"]}
        assert client.result("tasks/get", handle) == task
        assert client.result("tasks/result", handle)["_meta"] == {f"{META}related-task": handle}


def test_a_newer_client_is_asked_for_roots_before_the_call_that_needs_them(stage):
    roots = {"roots": [{"uri": "file:///home"}]}
    with over_stdio(stage.command("old"), "auto", capabilities={"roots": {"x-eager": True}}) as client:

        def events_of_a_call():
            before = len(stage.journal())
            assert len(converse(client, *call(), answer=lambda _: roots)[1]) == 1
            events = [entry.get("method") or entry["result"] for entry in stage.journal()[before:]]
            return [event for event in events if event in (roots, "tools/call")]

        assert events_of_a_call() == [roots, "tools/call"]

        # The upstream asks again between calls, and tires of waiting.
        withdrawal = {"method": "notifications/cancelled", "params": {"requestId": "again"}}
        steps = [["unbidden", {"id": "again", "method": "roots/list"}], ["unbidden", withdrawal]]
        client.result("org.puppet/run", {"steps": steps})
        assert events_of_a_call() == [roots, "tools/call"]


def test_a_newer_upstream_gets_the_envelope_but_no_offer_of_tasks(older):
    assert seen(older, meta={"mine": 1})["params"]["_meta"] == {
        "mine": 1,
        f"{META}protocolVersion": "2026-07-28",
        f"{META}clientInfo": {"name": "wire", "version": "1"},
        f"{META}clientCapabilities": ASKABLE | {"extensions": {}},
        f"{META}logLevel": "debug",
    }


def test_an_older_client_can_ping_and_set_a_level(older):
    assert older.result("ping") == {}
    seen(older, ["log", "info", "quiet"], ["log", "error", "loud"], meta=want_logs(older, "warning"))
    assert [log["data"] for log in notified(older, "notifications/message")] == ["loud"]


def test_an_older_client_gets_structured_output_as_an_object(older):
    [tool] = [tool for tool in older.result("tools/list")["tools"] if tool["name"] == "count"]
    assert (tool["outputSchema"]["type"], tool["outputSchema"]["properties"]) == (
        "object",
        {"result": {"type": "integer"}},
    )
    answer = ["reply", {"result": {"content": [], "structuredContent": 3}}]
    assert older.result(*call(answer, name="count")) == {"content": [], "structuredContent": {"result": 3}}


def test_an_older_client_gets_an_id_with_a_page_to_open(older):
    _, [question] = converse(older, *call(["ask", "elicitation/create", PAGE]), answer=lambda _: {"action": "accept"})
    assert question["params"].pop("elicitationId")
    assert question["params"] == PAGE


def test_an_older_clients_refusal_of_a_round_fails_its_call(older):
    request_id = older.start(*call(elicit("Sure?")))
    refusal = {"code": -1, "message": "The user said no"}
    older.send({"jsonrpc": "2.0", "id": take(older, "elicitation/create")["id"], "error": refusal})
    assert older.reply_to(request_id)["error"] == refusal


@pytest.mark.parametrize("reaction", ["continue", "sys.exit(1)"], ids=["ignores", "exits"])
def test_an_older_upstream_is_reached_whatever_it_makes_of_discovery(stage, reaction):
    source = f"""if True:
        import json, sys
        results = {{
            "initialize": {{"protocolVersion": "2024-11-05", "capabilities": {{}}, "serverInfo": {{"name": "elder"}}}},
            "ping": {{}},
            "prompts/list": {{"prompts": []}},
        }}
        for message in map(json.loads, sys.stdin):
            if message["method"] == "server/discover":
                {reaction}
            if "id" in message:
                print(json.dumps({{"jsonrpc": "2.0", "id": message["id"], "result": results[message["method"]]}}))
    """
    with serving([sys.executable, "-Suc", source]) as url, over_http(url, "auto") as client:
        assert client.greeting["_meta"][f"{META}serverInfo"] == {"name": "elder"}
        assert client.result("prompts/list")["prompts"] == []
