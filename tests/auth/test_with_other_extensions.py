"""Tasks and Variants see the principal, and are no way round a tool's scopes."""

import pytest

from mcp_ext_plugins.tasks import Tasks
from mcp_ext_plugins.variants import Variants
from tests.auth.bank import bank
from tests.auth.setting import RESOURCE, bearer, enterprise, protected
from tests.support.hosts import wait_until
from tests.support.wire import HttpClient

VARIANT = {"_meta": {"io.modelcontextprotocol/server-variant": "acme"}}


@pytest.fixture(scope="module")
def caller(provider, tmp_path_factory):
    tasks = Tasks(store=tmp_path_factory.mktemp("tasks") / "tasks.db", default_mode="always")
    for_acme = {"id": "acme", "description": "", "target": bank(), "visible": lambda who: who and who.tenant == "acme"}
    variants = Variants(variants=[{"id": "usual", "description": ""}, for_acme])
    with protected(tasks, variants, enterprise(provider, tool_scopes={"pay": ["pay"]})) as url:
        declared = {"extensions": {Tasks.identifier: {}, Variants.identifier: {}}}
        yield lambda **claims: HttpClient(
            url, capabilities=declared, headers=bearer(provider.access_token(url, RESOURCE, **claims))
        )


def poll(client, task):
    client.send(message := client.message("tasks/get", {"taskId": task}), {"Mcp-Name": task})
    return client.reply_to(message["id"])


def result_of(client, task):
    wait_until(lambda: poll(client, task)["result"]["status"] != "working")
    return poll(client, task)["result"]["result"]


def test_a_task_in_a_variant_runs_as_its_caller_and_is_theirs_alone(provider, caller):
    with caller(tenant="acme") as ada, caller(tenant="rival") as namesake:
        task = ada.result("tools/call", {"name": "whoami", **VARIANT})["taskId"]
        assert result_of(ada, task)["structuredContent"]["principal"] == [provider.issuer, "acme", "ada"]
        assert poll(namesake, task)["error"]["code"] == -32602


def test_a_variant_can_be_for_one_tenant(caller):
    with caller(tenant="acme") as ada, caller(tenant="rival") as namesake:
        assert ["result" in client.request("tools/list", VARIANT) for client in (ada, namesake)] == [True, False]


def test_a_call_without_its_scope_becomes_no_task(caller):
    with caller(tenant="acme") as without, caller(tenant="acme", scope="pay") as payer:
        assert without.send(without.message("tools/call", {"name": "pay", **VARIANT})).status == 403
        task = payer.result("tools/call", {"name": "pay", **VARIANT})["taskId"]
        assert result_of(payer, task)["content"][0]["text"] == "paid"
