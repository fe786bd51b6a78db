"""`taskIds` in `subscriptions/listen`."""

from contextlib import contextmanager

from mcp_ext_plugins.tasks import Tasks
from tests.support.hosts import hosting, listening
from tests.support.wire import HttpClient
from tests.tasks.support import HttpTaskClient, Workshop, begin

SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"


@contextmanager
def client_of(server, **options):
    host = hosting(Tasks(default_mode="always", **options), target=server)
    with listening(host.asgi()) as url, HttpTaskClient(url) as client:
        yield client


def announced(listener, condition):
    while True:
        message = listener.receive()
        assert message["method"] == "notifications/tasks"
        if condition(message["params"]):
            return message["params"]


def test_a_subscriber_on_another_front_follows_a_task_to_its_result(workshop, store):
    with client_of(workshop.server(), store=store) as caller, client_of(Workshop().server(), store=store) as listener:
        task_id = begin(caller, "slow")
        begin(caller, "quick")
        wanted = {"taskIds": [task_id, "unknown"], "toolsListChanged": True}
        request_id = listener.start("subscriptions/listen", {"notifications": wanted})
        acknowledged = listener.receive()
        assert acknowledged["method"] == "notifications/subscriptions/acknowledged"
        assert acknowledged["params"]["notifications"] == {"taskIds": [task_id], "toolsListChanged": True}
        assert announced(listener, lambda task: task.get("statusMessage") == "Halfway")["status"] == "working"
        workshop.gate.set()
        last = announced(listener, lambda task: task["status"] == "completed")
        assert last["_meta"] == {SUBSCRIPTION: request_id}
        fetched = caller.result("tasks/get", {"taskId": task_id})
        for key in ("taskId", "createdAt", "lastUpdatedAt", "ttlMs", "result"):
            assert last[key] == fetched[key]


def test_a_target_without_subscriptions_still_gets_them_for_tasks(workshop):
    with client_of(workshop.server(subscriptions=False)) as client:
        task_id = begin(client, "interview")
        client.start("subscriptions/listen", {"notifications": {"taskIds": [task_id], "toolsListChanged": True}})
        assert client.receive()["params"]["notifications"] == {"taskIds": [task_id]}
        assert len(announced(client, lambda task: task["status"] == "input_required")["inputRequests"]) == 2


def test_subscribing_needs_the_declaration_and_a_list(workshop):
    with client_of(workshop.server()) as client:
        plain = HttpClient(client.url.geturl())
        assert plain.request("subscriptions/listen", {"notifications": {"taskIds": ["x"]}})["error"]["code"] == -32021
        for wrong in ("x", [1], ["x"] * 1001):
            reply = client.request("subscriptions/listen", {"notifications": {"taskIds": wrong}})
            assert reply["error"]["code"] == -32602
