"""Every part at once, on two replicas and a worker behind HAProxy."""

import json
import time
from contextlib import contextmanager
from pathlib import Path

import anyio
import pytest

from mcp_ext_plugins.apps import AppsClient
from mcp_ext_plugins.variants import VariantsClient
from tests.deployment.company import ALL_SCOPES, EXAMPLES, REPLICAS, SLOTS, Company, answering, call, selecting, text_of
from tests.support import node
from tests.support.hosts import wait_until
from tests.support.identity_provider import identity_provider
from tests.support.postgresql import postgresql  # noqa: F401
from tests.support.wire import LEGACY, MODERN

VIEW = "ui://mcp-ext/show_sales.html"


@pytest.fixture(scope="module")
def company(tmp_path_factory, postgresql):  # noqa: F811
    folder = tmp_path_factory.mktemp("company")
    with identity_provider() as provider, Company(folder, provider, postgresql.new_database()) as company:
        company.start_all()
        yield company


@contextmanager
def both_replicas(company, token=None, **options):
    token = token or company.token()
    with company.wire("one", token, **options) as one, company.wire("two", token, **options) as two:
        yield one, two


@contextmanager
def replicas_busy(company):
    """Only the worker has a free slot."""
    with both_replicas(company, company.token("hog")) as wires:
        held = [(wire, wire.start_report("1900-01")) for wire in wires for _ in range(SLOTS)]
        try:
            yield
        finally:
            for wire, task in held:
                wire.result("tasks/cancel", {"taskId": task})
                assert wire.task_after(task, "working")["status"] == "cancelled"


@pytest.mark.parametrize("name", ["mcp-ext.toml", "haproxy.cfg", "app.py"])
def test_the_page_shows_the_files_that_run_here(name):
    page = (EXAMPLES.parent / "deployment.md").read_text(encoding="utf-8")
    assert f"\n{(EXAMPLES / 'deployment' / name).read_text(encoding='utf-8')}```" in page


async def test_clients_of_both_eras_use_every_part_at_once(company):
    sales = {"north": {"Tea": 120, "Coffee": 340}, "south": {"Tea": 410, "Coffee": 95}}
    seen = {}

    async def ours(client, subject, tenant):
        variants, apps = client.extension(VariantsClient), client.extension(AppsClient)
        [shown] = [tool for tool in await apps.tools_for("model") if tool.name == "show_sales"]
        found = {"version": client.protocol_version, "view": (await apps.view_of(shown)).html}
        found["sales"] = (await client.call_tool("show_sales")).structured_content
        with variants.using("finance"):
            found["report"] = (await client.call_tool("build_report", {"month": "2026-01"})).structured_content
            found["published"] = (await client.call_tool("publish_report", {"month": "2026-01"})).content[0].text
        with variants.using("utilities"):
            found["sum"] = (await client.call_tool("get-sum", {"a": 1, "b": 2})).content[0].text
            found["asked"] = (await client.call_tool("trigger-elicitation-request")).content[1].text
        seen[subject, tenant] = found

    async def official(era, subject, tenant):
        script = Path(__file__).with_name("visit.mjs")
        command = node.node("--input-type=module", "-", era, company.url, company.token(subject, tenant))
        done = await anyio.run_process(command, input=script.read_bytes(), cwd=node.PROJECT, stderr=None)
        seen[subject, tenant] = json.loads(done.stdout)

    for tenant in sales:
        company.export("2026-01", tenant)
    async with (
        company.client("auto", "ada", "north") as newer,
        company.client("legacy", "ada", "south") as older,
        anyio.create_task_group() as group,
    ):
        group.start_soon(ours, newer, "ada", "north")
        group.start_soon(ours, older, "ada", "south")
        group.start_soon(official, "2026", "bob", "south")
        group.start_soon(official, "2025", "bob", "north")

    versions = {caller: found.pop("version") for caller, found in seen.items()}
    assert versions == {
        ("ada", "north"): MODERN,
        ("ada", "south"): LEGACY,
        ("bob", "south"): MODERN,
        ("bob", "north"): LEGACY,
    }
    for (subject, tenant), found in seen.items():
        report = {"text": f"{tenant} in 2026-01", "author": subject, "scopes": ALL_SCOPES.split(), "variant": "finance"}
        assert found == {
            "view": (company.folder / "sales.html").read_text(encoding="utf-8"),
            "sales": sales[tenant],
            "report": report,
            "published": "Published 2026-01",
            "sum": "The sum of 1 and 2 is 3.",
            "asked": "User inputs:\n- Name: Ada",
        }
    callers = [(subject, tenant) for _, (_, tenant, subject), _ in company.audited(a=1, b=2)]
    assert sorted(callers) == sorted(seen)


def test_a_task_is_followed_on_the_other_replica_by_its_owner_alone(company):
    with both_replicas(company) as (one, two), company.wire("two", company.token(tenant="south")) as namesake:
        task = one.start_report("2026-02")
        for method in ("tasks/get", "tasks/cancel"):
            assert "not found" in namesake.request(method, {"taskId": task})["error"]["message"]
        company.export("2026-02")
        assert two.outcome(task)["structuredContent"]["text"] == "north in 2026-02"
    assert company.audited(month="2026-02") == [("one", [company.provider.issuer, "north", "ada"], "ok")]


@pytest.mark.parametrize(("month", "by"), [("2026-03", "meta"), ("2026-04", "header")])
def test_the_worker_runs_a_task_as_its_caller_and_in_its_variant(company, month, by):
    company.export(month, "south")
    with replicas_busy(company), both_replicas(company, company.token("eve", "south", "finance")) as (one, two):
        one.headers["MCP-Server-Variant"] = "finance" if by == "header" else None
        result = two.outcome(one.start_report(month, "finance" if by == "meta" else None))
    report = {"text": f"south in {month}", "author": "eve", "scopes": ["finance"], "variant": "finance"}
    assert result["structuredContent"] == report
    assert company.audited(month=month) == [("worker", [company.provider.issuer, "south", "eve"], "ok")]


def test_the_worker_runs_the_npm_servers_tasks_and_audits_their_real_endings(company):
    with replicas_busy(company), both_replicas(company) as (one, two):
        good, bad = (one.result("tools/call", call("get-sum", "utilities", a=a, b=5))["taskId"] for a in (4, "four"))
        assert text_of(two.outcome(good)) == "The sum of 4 and 5 is 9."
        assert two.outcome(bad)["isError"]
    ada = [company.provider.issuer, "north", "ada"]
    assert company.audited(a=4, b=5) + company.audited(a="four", b=5) == [
        ("worker", ada, "ok"),
        ("worker", ada, "failed"),
    ]


def test_the_workers_spans_join_the_callers_trace_and_name_the_extensions(company):
    trace_id = "7" * 32
    traced = call("build_report", month="2026-08") | {"_meta": {"traceparent": f"00-{trace_id}-{'1' * 16}-01"}}
    company.export("2026-08")
    with replicas_busy(company), both_replicas(company) as (one, _):
        one.outcome(one.result("tools/call", traced)["taskId"])
    expected = {"com.example/audit tools/call", "io.modelcontextprotocol/server-variants tools/call"}
    wait_until(lambda: expected <= {span["name"] for span in company.spans(trace_id)})


def test_scopes_hold_in_every_variant(company):
    with company.wire("front", company.token(scope="")) as wire:
        for refused in (call("get-sum", "utilities", a=0, b=0), call("publish_report", "finance", month="2026-05")):
            assert wire.send(wire.message("tools/call", refused)).status == 403
        offered = wire.request("tools/list", selecting("finance"))["error"]["data"]["availableVariants"]
    assert offered == ["reports", "archive", "utilities"]


def test_a_question_of_one_replica_is_answered_on_the_other_by_its_owner_alone(company):
    publish = call("publish_report", "finance", month="2026-06")
    with both_replicas(company) as (one, two), company.wire("two", company.token(tenant="south")) as namesake:
        answer = publish | answering(one.result("tools/call", publish))
        assert namesake.request("tools/call", answer)["error"]["data"]["reason"] == "invalid_request_state"
        assert text_of(two.result("tools/call", answer)) == "Published 2026-06"


def test_an_older_upstreams_question_is_answered_only_where_it_was_asked(company):
    ask = call("trigger-elicitation-request", "utilities")
    with both_replicas(company) as (one, two):
        answer = ask | answering(one.result("tools/call", ask))
        assert two.request("tools/call", answer)["error"]["data"]["reason"] == "invalid_request_state"
        assert "Name: Ada" in text_of(one.result("tools/call", answer))


def test_a_cursor_leads_on_from_replica_to_replica(company):
    uris, params = [], selecting("archive")
    with both_replicas(company) as (one, two):
        for wire in (one, two, one):
            page = wire.result("resources/list", params)
            uris += [resource["uri"] for resource in page["resources"]]
            params["cursor"] = page.get("nextCursor")
    assert params["cursor"] is None
    assert sorted(uris) == [*(f"archive://{year}" for year in range(2015, 2025)), VIEW]


def test_a_session_stays_with_its_replica_and_its_tenant_when_its_token_changes(company):
    with company.wire("front", company.token(), "legacy") as wire:
        wire.open()
        for _ in range(10):
            wire.headers["Authorization"] = f"Bearer {company.token()}"
            assert wire.result("tools/call", call("show_sales"))["structuredContent"]["Tea"] == 120
        wire.headers["Authorization"] = f"Bearer {company.token(tenant='south')}"
        assert wire.send(wire.message("tools/call", call("show_sales"))).status == 404


def test_a_session_on_the_wrong_replica_is_told_to_start_again(company):
    with both_replicas(company, mode="legacy") as (one, two):
        one.open()
        two.session_id = one.session_id
        assert two.send(two.message("tools/list")).status == 404


def test_a_rolling_restart_loses_no_task_question_or_request(company):
    publish = call("publish_report", "finance", month="2026-07")
    with company.wire("front", token := company.token()) as wire:
        with company.wire("one", token) as one:
            task, asked = one.start_report("2026-07"), one.result("tools/call", publish)

        def while_served(condition):
            assert wire.result("tasks/get", {"taskId": task})["status"] == "working"
            time.sleep(0.05)
            return condition()

        for name in REPLICAS:
            (old := company.processes[name]).terminate()
            wait_until(lambda: while_served(lambda: old.poll() is not None))
            assert old.returncode == 0
            # After a quick restart, the balancer would have nothing to say.
            wait_until(lambda: while_served(lambda: company.verdict_on(name) == "DOWN"))  # noqa: B023
            company.start_replica(name)
            wait_until(lambda: while_served(lambda: company.verdict_on(name) == "UP"))  # noqa: B023
            with company.wire(name, token) as fresh:  # Its first list lacks the tool that has a view.
                assert "show_sales" not in json.dumps(fresh.result("tools/list", selecting("utilities")))
        company.export("2026-07")
        assert wire.outcome(task)["structuredContent"]["author"] == "ada"
        assert text_of(wire.result("tools/call", publish | answering(asked))) == "Published 2026-07"
    for name in (*REPLICAS, "worker"):
        assert "does not list" not in company.log(name)
        assert "Traceback" not in company.log(name)
