"""Behind HTTP, nothing of one client reaches another, and processes are bounded."""

import http.client
import json
import socket
import time
from contextlib import ExitStack
from datetime import timedelta

import psutil
import pytest
from mcp.server.auth.middleware.auth_context import AuthContextMiddleware
from mcp.server.auth.middleware.bearer_auth import BearerAuthBackend
from mcp.server.auth.provider import AccessToken
from starlette.middleware.authentication import AuthenticationMiddleware

from mcp_ext_core import Host, Upstream
from tests.support.hosts import listening, wait_until
from tests.support.wire import LEGACY, MODERN, HttpClient
from tests.upstream.puppet import META
from tests.upstream.stage import (
    ASKABLE,
    accept,
    call,
    converse,
    elicit,
    is_running,
    notified,
    over_http,
    seen,
    serving,
    start,
    subscribe,
    take,
    want_logs,
)
from tests.upstream.web import on_http

SOON = timedelta(milliseconds=100)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(stack, stage):
    return lambda era, **options: stack.enter_context(stage.serving(era, **options))


@pytest.fixture
def join(stack):
    return lambda url, mode, **options: stack.enter_context(over_http(url, mode, **options))


@pytest.fixture(params=["command", "url"])
def upstream(request, stack, stage, era):
    if request.param == "command":
        return Upstream(command=stage.command(era))
    return Upstream(url=stack.enter_context(on_http(era, stage.folder)).url)


class Verifier:
    async def verify_token(self, token):
        tenant, subject = token.split(".")
        return AccessToken(token=token, client_id="app", scopes=[], subject=subject, claims={"tenant": tenant})


def serving_users(target):
    return listening(
        AuthenticationMiddleware(AuthContextMiddleware(Host(target).asgi()), BearerAuthBackend(Verifier()))
    )


def named(name):
    return {"User-Agent": name}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def test_overlapping_calls_keep_their_questions_progress_and_logs(stack, stage, upstream, join, mode):
    url = stack.enter_context(serving(upstream))
    calls = []
    for name in ("ada", "bob", "cy"):
        client, gate = join(url, mode, capabilities=ASKABLE), stage.gate()
        steps = [*gate.steps, ["progress", name], ["log", "info", name], elicit(name), elicit(f"{name} again")]
        request = call(*steps, meta=want_logs(client, "info") | {"progressToken": 1})
        calls.append((name, client, gate, request, client.start(*request)))
        gate.wait()
    for _, _, gate, _, _ in calls:
        gate.open()
    for name, client, _, request, started in calls:
        reply, questions = converse(client, *request, started=started)
        asked = [name, f"{name} again"]
        assert [question["params"]["message"] for question in questions] == asked
        assert [answer["content"]["to"] for answer in reply["result"]["structuredContent"]["answers"]] == asked
        assert [params["message"] for params in notified(client, "notifications/progress")] == [name]
        assert [params["data"] for params in notified(client, "notifications/message")] == [name]


def test_each_client_has_its_own_log_level_and_subscriptions(stack, upstream, join, mode):
    url = stack.enter_context(serving(upstream))
    ada, bob = join(url, mode), join(url, mode)
    levels = want_logs(ada, "debug"), want_logs(bob, "error")
    seen(ada, ["log", "debug", "ada"], meta=levels[0])
    assert [params["data"] for params in notified(ada, "notifications/message")] == ["ada"]

    subscribe(ada, "file:///ada")
    subscribe(bob, "file:///bob")
    for client, uri in ((ada, "file:///ada"), (bob, "file:///bob")):
        seen(client, ["change", uri])
        assert take(client, "notifications/resources/updated")["params"]["uri"] == uri
    assert notified(bob, "notifications/message") == []


def test_sessions_beyond_their_share_of_processes_share_one_and_stay_apart(serve, join):
    url = serve("old", max_connections=2)
    first, ada, bob = (join(url, "legacy") for _ in range(3))
    assert seen(ada)["by"] == seen(bob)["by"] != seen(first)["by"]

    want_logs(ada, "debug"), want_logs(bob, "error")
    subscribe(ada, "file:///ada")
    subscribe(bob, "file:///bob")
    seen(bob, ["log", "error", "whose?"], ["change", "file:///ada/part"], ["change"])
    assert take(ada, "notifications/resources/updated")["params"]["uri"] == "file:///ada/part"
    take(bob, "notifications/tools/list_changed")
    assert bob.others == []  # There is no room for a process on which that log could only be Bob's.
    assert notified(ada, "notifications/message") == []

    # One's task would be listed to the other, so the host waits for the result.
    assert "tasks" not in ada.greeting["capabilities"]
    assert not any("execution" in tool for tool in ada.result("tools/list")["tools"])
    assert seen(ada, name="slow")


def test_a_process_serves_one_principal_and_one_set_of_capabilities(stack, stage, era, join, mode):
    url = stack.enter_context(serving_users(stage.command(era)))
    clients = [join(url, mode, headers=bearer(token)) for token in ("acme.ada", "acme.bob", "other.ada")]
    clients.append(join(url, mode, headers=bearer("acme.ada"), capabilities={"sampling": {}}))
    processes = [seen(client)["by"] for client in clients]
    assert len(set(processes)) == len(clients)
    assert [seen(client)["by"] for client in clients] == processes


def test_another_principal_cannot_answer_a_round(stack, stage, join):
    url = stack.enter_context(serving_users(stage.command("old")))
    ada, bob = (join(url, "auto", headers=bearer(token), capabilities=ASKABLE) for token in ("acme.ada", "acme.bob"))
    method, params = call(elicit("Pay?"))
    asked = ada.result(method, params)
    answers = {key: accept(question) for key, question in asked["inputRequests"].items()}
    params |= {"requestState": asked["requestState"], "inputResponses": answers}
    assert bob.request(method, params)["error"]["code"] == -32602
    assert ada.result(method, params)["resultType"] == "complete"


def test_a_url_gets_the_configured_headers_and_none_of_the_clients(stack, stage, era, join, mode):
    site = stack.enter_context(on_http(era, stage.folder))
    url = stack.enter_context(serving_users(Upstream(url=site.url, headers={"X-Key": "ours"})))
    seen(join(url, mode, headers=bearer("acme.ada") | {"Cookie": "acme.ada"}))
    assert {entry["headers"]["x-key"] for entry in stage.journal() if entry["headers"]} == {"ours"}
    assert "acme.ada" not in json.dumps(stage.journal())


def test_a_process_that_was_told_one_clients_roots_serves_no_other(serve, join):
    url = serve("old")
    ada, bob = (join(url, "auto", capabilities=ASKABLE) for _ in range(2))
    reply, _ = converse(ada, *call(["ask", "roots/list", {}]), answer=lambda _: {"roots": [{"uri": "file:///ada"}]})
    assert seen(bob)["by"] != reply["result"]["structuredContent"]["by"]


def test_a_question_that_could_be_for_either_client_is_refused(stage, serve, join):
    url = serve("old", max_connections=1)
    ada, bob = (join(url, "auto", capabilities=ASKABLE) for _ in range(2))
    gate = stage.gate()
    waiting = ada.start(*call(*gate.steps))
    gate.wait()
    [refusal] = seen(bob, elicit("Whose?"))["answers"]
    assert "cannot be tied to one client" in refusal["message"]
    gate.open()
    assert ada.reply_to(waiting)["result"]["resultType"] == "complete"


def test_what_a_cancelled_call_still_asks_reaches_nobody(stage, serve, join):
    url = serve("old")
    ada, bob = (join(url, "auto", capabilities=ASKABLE) for _ in range(2))
    adas, bobs = stage.gate(), stage.gate()
    _, cancel = start(ada, *call(*adas.steps, elicit("Ada's secret?")))
    adas.wait()
    cancel()
    stage.heard("notifications/cancelled")
    waiting = bob.start(*call(*bobs.steps))
    bobs.wait()
    adas.open()
    wait_until(lambda: any("error" in entry for entry in stage.journal()))
    bobs.open()
    assert bob.reply_to(waiting)["result"]["resultType"] == "complete"


def while_anothers_work_goes_on(stage, client, meta, late, *own):
    """Make a call during which the gate `late` opens, and is followed by its sequel. Returns what it is asked."""
    gate = stage.gate()
    started = client.start(*(request := call(*gate.steps, *own, meta=meta)))
    gate.wait()
    late.open()
    wait_until((stage.folder / "sent").exists)
    gate.open()
    return [question["params"]["message"] for question in converse(client, *request, started=started)[1]]


def leave_work_behind(stage, client):
    """Returns the gate after which a call that was answered long ago logs and asks."""
    gate = stage.gate()
    question = ["unbidden", {"id": "late", "method": "elicitation/create", "params": elicit("Ada?")[2]}]
    seen(client, ["later", *gate.steps, ["log", "error", "ada"], question, ["mark", "sent"]])
    return gate


@pytest.mark.parametrize("differs_in", ["name", "User-Agent", "X-Forwarded-For", "Forwarded", "Authorization"])
def test_what_is_left_of_one_clients_call_reaches_no_other(stage, serve, join, differs_in):
    url = serve("old")
    headers, meta = (
        ({}, {f"{META}clientInfo": {"name": "bob", "version": "1"}})
        if differs_in == "name"
        else ({differs_in: "bob"}, {})
    )
    ada, bob = join(url, "auto", capabilities=ASKABLE), join(url, "auto", capabilities=ASKABLE, headers=headers)
    late, own = leave_work_behind(stage, ada), (["log", "info", "bob"], elicit("Bob?"))
    assert while_anothers_work_goes_on(stage, bob, want_logs(bob, "info") | meta, late, *own) == ["Bob?"]
    assert [log["data"] for log in notified(bob, "notifications/message")] == ["bob"]


def test_what_is_left_of_one_sessions_call_reaches_no_other_on_a_shared_process(stage, serve, join):
    url = serve("old", max_connections=9)
    *_, ada, bob = (join(url, "legacy", capabilities=ASKABLE) for _ in range(8))  # Six have a process to themselves.
    late = leave_work_behind(stage, ada)
    assert while_anothers_work_goes_on(stage, bob, {}, late, elicit("Bob?")) == ["Bob?"]
    assert notified(bob, "notifications/message") == []


def test_a_client_that_can_be_asked_keeps_its_process_and_hears_of_its_changes(stage, serve, join):
    url = serve("old")
    clients = [join(url, "auto", capabilities=ASKABLE, headers=named(name)) for name in ("ada", "bob")]
    processes = [seen(client)["by"] for client in clients]
    assert len(set(processes)) == 2
    for number, (client, process) in enumerate(zip(clients, processes, strict=True)):
        subscribe(client, uri := f"file:///{number}")
        assert process in {
            entry["by"] for entry in stage.journal("resources/subscribe") if entry["params"]["uri"] == uri
        }
        assert seen(client, ["change", uri])["by"] == process
        assert take(client, "notifications/resources/updated")["params"]["uri"] == uri


def test_a_client_keeps_a_process_that_asks_for_roots_between_calls(stage, serve, join):
    """The official servers do, soon after they start. So would each process that took its place."""
    client, gate = join(serve("old"), "auto", capabilities=ASKABLE), stage.gate()
    process = seen(client, ["later", *gate.steps, ["ask", "roots/list", {}], ["mark", "refused"]])["by"]
    gate.open()
    wait_until((stage.folder / "refused").exists)
    assert seen(client)["by"] == process


def test_a_change_is_heard_whichever_process_makes_it(era, serve, join):
    url = serve(era)
    listener, *callers = (join(url, "auto", headers=named(name)) for name in ("cy", "ada", "bob"))
    subscribe(listener, "file:///notes")
    processes = set()
    for client in callers:
        processes.add(seen(client, ["change", "file:///notes"], ["change"], meta=want_logs(client, "info"))["by"])
        assert take(listener, "notifications/resources/updated")["params"]["uri"] == "file:///notes"
        take(listener, "notifications/tools/list_changed")
    assert len(processes) == 2
    seen(listener)
    assert listener.others == []


def test_a_stuck_process_holds_up_no_other_clients_subscription_or_process(stage, serve, join):
    url = serve("old")
    ada, bob, cy = (join(url, "auto", capabilities=ASKABLE, headers=named(name)) for name in ("ada", "bob", "cy"))
    stuck = psutil.Process(seen(ada)["by"])
    seen(bob)
    stuck.suspend()
    try:
        subscribe(bob, "file:///notes")
        seen(cy, ["change", "file:///notes"])
        take(bob, "notifications/resources/updated")
    finally:
        stuck.resume()
    wait_until(lambda: stuck.pid in {entry["by"] for entry in stage.journal("resources/subscribe")})


def test_anothers_subscription_costs_a_client_neither_its_question_nor_its_process(stage, serve, join):
    url = serve("old")
    ada, bob = (join(url, "auto", capabilities=ASKABLE, headers=named(name)) for name in ("ada", "bob"))
    logs = want_logs(ada, "info")
    process = seen(ada, meta=logs)["by"]
    subscribe(bob, f"steps:{json.dumps([['log', 'info', 'Bob subscribes']])}")
    assert seen(ada, meta=logs)["by"] == process

    calling, subscribing = stage.gate(), stage.gate()
    started = ada.start(*(request := call(*calling.steps, elicit("Ada?"), meta=logs)))
    calling.wait()
    uri = f"steps:{json.dumps([['log', 'info', 'Bob subscribes'], *subscribing.steps])}"
    bob.start("subscriptions/listen", {"notifications": {"resourceSubscriptions": [uri]}})
    wait_until(lambda: [entry["by"] for entry in stage.journal("resources/subscribe")].count(process) == 2)
    calling.open()
    assert len(converse(ada, *request, started=started)[1]) == 1
    assert notified(ada, "notifications/message") == []
    subscribing.open()


def test_a_client_with_a_process_does_not_wait_while_anothers_starts(stack, stage, join):
    hold = stage.folder / "hold"
    slow_start = f'while [ -e "{hold}" ]; do touch "{hold}.reached"; sleep 0.02; done; exec "$@"'
    url = stack.enter_context(serving(["sh", "-c", slow_start, "sh", *stage.command("old")]))
    ada, bob = (join(url, "auto", capabilities=ASKABLE, headers=named(name)) for name in ("ada", "bob"))
    process = seen(ada)["by"]
    hold.touch()
    waiting = bob.start(*call())
    wait_until(hold.with_suffix(".reached").exists)
    assert seen(ada)["by"] == process
    hold.unlink()
    assert "result" in bob.reply_to(waiting)


def test_a_process_that_has_only_listed_makes_room_for_a_call_that_asks(serve, join):
    url = serve("old", max_connections=2)  # The host starts one to list the tools.
    for name in ("ada", "bob"):
        client = join(url, "auto", capabilities=ASKABLE, headers=named(name))
        assert client.result(*call(elicit(name)))["resultType"] == "input_required"


def test_a_process_that_awaits_an_answer_does_not_make_room(serve, join):
    url = serve("new", max_connections=2)
    ada, bob, cy = (join(url, "auto", headers=named(name)) for name in ("ada", "bob", "cy"))
    logs = want_logs(ada, "info")
    started = ada.start(*(request := call(elicit("Sure?"), meta=logs)))
    ada.others.append(ada.reply_to(started))
    seen(bob, meta=logs)
    seen(cy, meta=logs)
    assert "result" in converse(ada, *request, started=started)[0]


def test_processes_that_die_together_count_as_one_failure(stage, serve, join):
    client = join(serve("old"), "auto", capabilities=ASKABLE)
    calls = []
    for _ in range(8):  # Counted one by one, they would make the host wait for 16 s, and refuse calls meanwhile.
        calls.append(client.start(*call(*(gate := stage.gate()).steps)))
        gate.wait()
    for process in stage.processes():
        psutil.Process(process).kill()
    assert all("error" in client.reply_to(started) for started in calls)
    assert seen(client)


def test_a_process_that_logs_between_calls_logs_to_no_later_client(stage, serve, join):
    url = serve("old")
    ada, bob = (join(url, "auto") for _ in range(2))
    first, second, secret = stage.gate(), stage.gate(), ["log", "info", "ada"]
    seen(ada, ["later", *first.steps, secret, ["ask", "ping", {}], *second.steps, secret, ["mark", "sent"]])
    first.open()
    second.wait()
    while_anothers_work_goes_on(stage, bob, want_logs(bob, "info"), second, ["log", "info", "bob"])
    assert [log["data"] for log in notified(bob, "notifications/message")] == ["bob"]


def test_a_process_that_asks_between_calls_asks_no_later_client(stage, serve, join):
    url = serve("old")
    ada, bob = (join(url, "auto", capabilities=ASKABLE) for _ in range(2))
    first, second = stage.gate(), stage.gate()
    again = ["unbidden", {"id": "again", "method": "elicitation/create", "params": elicit("Ada?")[2]}]
    seen(ada, ["later", *first.steps, elicit("Ada?"), *second.steps, again, ["mark", "sent"]])
    first.open()
    second.wait()
    assert while_anothers_work_goes_on(stage, bob, {}, second, elicit("Bob?")) == ["Bob?"]


def test_what_a_running_task_logs_reaches_no_other_client(stage, serve, join):
    url = serve("new")
    ada, bob, gate = join(url, "auto"), join(url, "auto"), stage.gate()
    log = ["notify", "notifications/message", {"level": "info", "data": "ada"}]
    ada.result(*call(["later", *gate.steps, log, ["mark", "sent"]], ["start_task"]))
    while_anothers_work_goes_on(stage, bob, want_logs(bob, "info"), gate, ["log", "info", "bob"])
    assert [log["data"] for log in notified(bob, "notifications/message")] == ["bob"]


def test_a_question_comes_on_its_own_calls_stream(stack, stage, serve):
    client = stack.enter_context(HttpClient(serve("old"), "legacy", capabilities=ASKABLE))
    client.open()  # It opens no stream with GET.
    gate = stage.gate()
    started = client.start(*(request := call(*gate.steps, elicit("Still there?"))))
    gate.wait()
    client.result("ping")
    gate.open()
    assert len(converse(client, *request, started=started)[1]) == 1


def test_at_the_bound_an_unused_process_makes_room_and_a_busy_one_does_not(stack, stage, era, serve, join):
    url = serve(era, max_connections=2)
    clients = [stack.enter_context(HttpClient(url, capabilities={f"x-{n}": {}})) for n in range(4)]
    for client in clients:
        seen(client)
        assert len(stage.processes()) <= 2

    gates = stage.gate(), stage.gate()
    for client, gate in zip(clients, gates, strict=False):
        client.start(*call(*gate.steps))
        gate.wait()
    assert "upstream.max_connections" in clients[2].request(*call())["error"]["message"]
    for gate in gates:
        gate.open()


def test_a_client_that_the_upstream_refuses_does_not_shut_others_out(serve, join):
    url = serve("old")
    for _ in range(6):
        with HttpClient(url, "legacy", capabilities={"unwelcome": {}}) as client, pytest.raises(AssertionError):
            client.open()
    assert seen(join(url, "legacy"))


def test_an_idle_process_ends_and_its_successor_knows_the_session(stage, serve, join):
    client = join(serve("old", idle=SOON), "legacy", capabilities={"sampling": {}})
    want_logs(client, "error")
    seen(client)
    wait_until(lambda: not stage.processes())
    successor = seen(client)["by"]
    told = {entry["method"]: entry.get("params") for entry in stage.journal() if entry["by"] == successor}
    assert told["initialize"]["capabilities"] == {"sampling": {}}
    assert told["logging/setLevel"] == {"level": "error"}


def test_a_sessions_process_ends_with_it(serve, join):
    client = join(serve("old"), "legacy")
    process = seen(client)["by"]
    assert client.http("DELETE").status == 200
    wait_until(lambda: not is_running(process))


def test_a_process_does_not_idle_out_while_it_runs_a_task(stage, era, serve, join):
    client = join(serve(era, idle=SOON), "auto" if era == "new" else "legacy")
    method, params = call(["start_task"])
    task = client.result(method, params) if era == "new" else client.result(method, params | {"task": {}})["task"]
    wait_until(lambda: len(stage.journal("tasks/get")) >= 2)  # The host looks after each idle period.
    message = client.message("tasks/get", {"taskId": task["taskId"]})
    client.send(message, {"Mcp-Name": task["taskId"]})
    assert client.reply_to(message["id"])["result"]["status"] == "working"

    (stage.folder / task["taskId"]).touch()
    wait_until(lambda: not stage.processes())


def test_a_process_does_not_idle_out_while_the_user_answers(stage, era, serve, join, mode):
    client = join(serve(era, idle=SOON), mode, capabilities=ASKABLE)

    def ponder(question):
        time.sleep(4 * SOON.total_seconds())
        return accept(question)

    assert "result" in converse(client, *call(elicit("Sure?")), answer=ponder)[0]
    wait_until(lambda: not stage.processes())


def start_without_reading(stack, client, request):
    """Returns the connection, whose response is left to back up."""
    connection = http.client.HTTPConnection(client.url.hostname, client.url.port)
    stack.callback(connection.close)
    connection.connect()
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    if client.is_modern:
        headers |= {"MCP-Protocol-Version": MODERN, "Mcp-Method": "tools/call", "Mcp-Name": "run"}
    else:
        headers |= {"MCP-Protocol-Version": LEGACY, "Mcp-Session-Id": client.session_id}
    connection.request("POST", client.url.path, json.dumps(client.message(*request)), headers)
    return connection


def events(connection):
    return [json.loads(line[6:]) for line in connection.getresponse() if line.startswith(b"data: {")]


def flood(*then):
    """40 MB, which is more than the buffers on the way can hold."""
    return call(["progress", "flood", 2000, 20_000], *then, meta={"progressToken": 1})


def test_a_slow_reader_holds_up_its_own_upstream_and_loses_nothing(stack, stage, serve, join, mode):
    client, sent = join(serve("old"), mode), stage.gate()
    connection = start_without_reading(stack, client, flood(sent.steps[0]))
    stage.heard("tools/call")
    time.sleep(0.5)
    assert not sent.is_reached()
    *progress, reply = events(connection)
    assert [message["params"]["progress"] for message in progress] == list(range(2000))
    assert "result" in reply


def test_a_process_does_not_idle_out_while_its_task_is_on_the_way_to_a_slow_reader(stack, stage, serve, join):
    client, sent = join(serve("new", idle=SOON), "auto"), stage.gate()
    request = call(["progress", "flood", 100, 200_000], sent.steps[0], ["start_task"], meta={"progressToken": 1})
    connection = start_without_reading(stack, client, request)
    sent.wait()
    time.sleep(5 * SOON.total_seconds())
    assert events(connection)[-1]["result"]["status"] == "working"
    assert stage.heard("tools/call")["by"] in stage.processes()


def test_a_slow_reader_holds_up_nobody_else_on_a_shared_process(stack, stage, serve, join):
    url = serve("new")
    slow, other, sent = join(url, "auto"), join(url, "auto"), stage.gate()
    connection = start_without_reading(stack, slow, flood(sent.steps[0]))
    process = stage.heard("tools/call")["by"]
    assert seen(other, ["wait", sent.steps[0][1]])["by"] == process
    *progress, reply = events(connection)
    assert len(progress) < 2000  # The host did not keep them all.
    assert progress[-1]["params"]["progress"] == 1999
    assert "result" in reply
