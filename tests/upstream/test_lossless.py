"""What passes, in each pairing of eras and each of transports."""

import itertools
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.support.hosts import wait_until
from tests.upstream import puppet
from tests.upstream.puppet import META
from tests.upstream.stage import (
    ASKABLE,
    Stage,
    call,
    converse,
    elicit,
    notified,
    over_http,
    over_stdio,
    seen,
    serving,
    start,
    subscribe,
    take,
    want_logs,
)
from tests.upstream.web import on_http

ROUTES = [
    *itertools.product(["2026", "2025"], ["http"], ["new", "old"], ["command", "url"]),
    # A host on stdio is dear to start. These still pair it with every two of the other choices.
    ("2026", "stdio", "new", "command"),
    ("2026", "stdio", "old", "url"),
    ("2025", "stdio", "new", "url"),
    ("2025", "stdio", "old", "command"),
]
DECLARED = ASKABLE | {"extensions": {f"{META}ui": {"mimeTypes": ["text/html"]}}}
ODD = {"x-unknown": [None, 1.5, 2**70, "é\u2028😀", {"deep": {}}]}


@pytest.fixture(scope="module", params=ROUTES, ids="-".join)
def _route(request, tmp_path_factory):
    year, front, era, back = request.param
    stage, mode = Stage(tmp_path_factory.mktemp("stage")), "auto" if year == "2026" else "legacy"
    with ExitStack() as stack:
        target = stage.command(era) if back == "command" else stack.enter_context(on_http(era, stage.folder)).url
        if front == "http":
            client = stack.enter_context(over_http(stack.enter_context(serving(target)), mode, capabilities=DECLARED))
        else:
            client = stack.enter_context(over_stdio(target, mode, capabilities=DECLARED))
        yield SimpleNamespace(client=client, stage=stage, is_bridged=client.is_modern != (era == "new"))


@pytest.fixture
def route(_route):
    _route.client.others.clear()
    return _route


@pytest.fixture
def client(route):
    return route.client


def test_the_greeting_is_the_upstreams_own(route, client):
    greeting = client.greeting
    old_tasks = {} if client.is_modern or route.is_bridged else {"tasks": puppet.OLD_TASKS}
    assert greeting["capabilities"] == puppet.CAPABILITIES | old_tasks
    assert (greeting["instructions"], greeting["x-greeting"]) == (puppet.INSTRUCTIONS, 1)
    assert (greeting["_meta"][f"{META}serverInfo"] if client.is_modern else greeting["serverInfo"]) == puppet.INFO


def test_the_upstream_lists_tools_for_what_the_client_declares(client):
    page = client.result("tools/list")
    tools = {tool["name"]: tool for tool in page["tools"]}
    assert {"for-elicitation", "for-sampling", "for-roots", "for-ui"} < tools.keys()
    assert (page["x-page"], tools["run"]["x-tool"]) == (1, 1)
    view = client.result("resources/read", {"uri": tools["run"]["_meta"]["ui"]["resourceUri"]})
    assert view["contents"] == [{"uri": "ui://view", "mimeType": "text/html", "text": "<p>"}]


def test_result_and_cache_fields_are_those_of_the_clients_era(route, client):
    page = client.result("tools/list")
    cache = {"ttlMs": 0, "cacheScope": "private"} if route.is_bridged else puppet.CACHE
    fields = {name: page[name] for name in ("resultType", "ttlMs", "cacheScope") if name in page}
    assert fields == ({"resultType": "complete", **cache} if client.is_modern else {})


@pytest.mark.parametrize("method", ["tools/call", "org.puppet/run"])
def test_unknown_methods_and_fields_pass_both_ways(client, method):
    params = client.result(method, {"name": "run", "_meta": ODD, **ODD})["structuredContent"]["params"]
    assert params["x-unknown"] == params["_meta"]["x-unknown"] == ODD["x-unknown"]

    content = [{"type": "text", "text": "", **ODD}]
    result = client.result(method, call(["reply", {"result": {"content": content, "_meta": ODD, **ODD}}])[1])
    assert result["content"] == content
    assert result["x-unknown"] == result["_meta"]["x-unknown"] == ODD["x-unknown"]


def test_unknown_notifications_pass_both_ways(route, client):
    seen(client, ["notify", "org.puppet/news", ODD])
    assert notified(client, "org.puppet/news") == [ODD]

    client.send({key: value for key, value in client.message("org.puppet/hint", ODD).items() if key != "id"})
    route.stage.heard("org.puppet/hint", **ODD)


@pytest.mark.parametrize("code", [4711, -32000, -32603])
def test_errors_keep_their_code_and_data(client, code):
    error = {"code": code, "message": "No.", "data": ODD}
    assert client.request(*call(["reply", {"error": error}]))["error"] == error


def test_the_upstream_answers_for_a_method_that_it_lacks(client):
    assert client.request("org.puppet/other")["error"] == {"code": -32601, "message": "No org.puppet/other here"}


def test_a_missing_resource_has_the_code_of_the_clients_era(client):
    error = client.request("resources/read", {"uri": "file:///none"})["error"]
    assert (error["code"], error["data"]) == (-32602 if client.is_modern else -32002, {"uri": "file:///none"})


def test_progress_comes_whole_and_in_order_before_the_result(client):
    seen(client, ["progress", "on", 600], meta={"progressToken": 7})
    progress = notified(client, "notifications/progress")
    assert [(params["progressToken"], params["progress"]) for params in progress] == [(7, n) for n in range(600)]


def test_a_cancelled_call_is_cancelled_upstream(route, client):
    gate = route.stage.gate()
    _, cancel = start(client, *call(["progress", "begun"], *gate.steps, meta={"progressToken": "p"}))
    assert take(client, "notifications/progress")["params"]["message"] == "begun"
    running = route.stage.journal("tools/call")[-1]
    cancel()
    assert route.stage.heard("notifications/cancelled", requestId=running["id"])["by"] == running["by"]
    gate.open()


def test_logs_come_at_the_level_that_was_asked_for(client):
    seen(client, ["log", "error", "loud"], meta=want_logs(client, "warning"))
    assert notified(client, "notifications/message") == [{"level": "error", "data": "loud"}]


def test_one_call_can_ask_for_input_sampling_and_roots(client):
    message = {"role": "user", "content": {"type": "text", "text": "?"}}
    steps = [
        elicit("First?"),
        elicit("Second?"),
        ["ask", "sampling/createMessage", {"messages": [message], "maxTokens": 5, **ODD}],
        ["ask", "roots/list", {}],
    ]
    answers = [
        {"action": "accept", "content": {"name": "Ada"}, **ODD},
        {"action": "decline"},
        message | {"role": "assistant", "model": "m"},
        {"roots": [{"uri": "file:///home"}]},
    ]
    remaining = iter(answers)
    reply, questions = converse(client, *call(*steps), answer=lambda _: next(remaining))
    assert questions == [{"method": method, "params": params} for _, method, params in steps]
    assert reply["result"]["structuredContent"]["answers"] == answers


def test_changes_reach_a_subscriber_until_it_leaves(route, client):
    leave = subscribe(client, "file:///a")
    seen(client, ["change"], ["change", "file:///a"])
    take(client, "notifications/tools/list_changed")
    assert take(client, "notifications/resources/updated")["params"]["uri"] == "file:///a"

    def endings():
        return len(route.stage.journal("resources/unsubscribe") + route.stage.journal("notifications/cancelled"))

    before = endings()
    leave()
    wait_until(lambda: endings() > before)


def test_a_large_result_arrives_whole(client):
    assert client.result(*call(["text", 3_000_000]))["content"][0]["text"] == "x" * 3_000_000
