"""Several hosts on one store, and whose a task is."""

import json
from pathlib import Path

import anyio
import psycopg
from fastmcp import FastMCP
from fastmcp.server.context import reset_transport, set_transport
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings

from mcp_ext_plugins.tasks import Tasks
from tests.support.hosts import hosting, listening
from tests.tasks.support import HttpTaskClient, Workshop, begin, poll, reaching, talking, text_of, until


class Verifier:
    """A token is `tenant.subject.anything`."""

    async def verify_token(self, token):
        tenant, subject, _ = token.split(".")
        claims = {"iss": "idp", "tenant": tenant, "groups": ["staff"], "raw": token, "up": {"api_token": "hunter2"}}
        claims["headers"] = {"authorization": f"Bearer {token}"}
        return AccessToken(token=token, client_id="app", scopes=["read"], subject=subject, claims=claims)


def guarded(workshop, **options):
    auth = AuthSettings(issuer_url="http://127.0.0.1", resource_server_url=None)
    server = workshop.server(auth=auth, token_verifier=Verifier())
    return listening(hosting(Tasks(default_mode="always", **options), target=server).asgi())


def all_bytes_of(store):
    if "://" not in store:
        return b"".join(path.read_bytes() for path in Path(store).parent.glob("tasks.db*") if path.is_file())
    with psycopg.connect(store) as connection:
        return b"".join(row[0] for row in connection.execute("SELECT record FROM mcp_ext_tasks.tasks"))


async def test_any_front_answers_for_any_task_and_disturbs_none(workshop, store):
    async with talking(workshop.server(), store=store) as (_, here):
        going_on, doomed = await here.start("slow"), await here.start("slow", {"text": "doomed"})
        asking = await here.start("interview")
        async with talking((other := Workshop()).server(), store=store) as (_, there):
            assert text_of(await there.wait(asking.task_id)) == "ONE TWO THREE"
            await there.cancel(doomed.task_id)
            await reaching(there, doomed, "cancelled")
            assert workshop.stopped == ["doomed"]
            workshop.gate.set()
            await reaching(there, going_on, "completed")
    assert other.runs == []


async def test_only_a_host_of_the_same_queue_takes_queued_work(workshop, store):
    async with talking(workshop.server(), store=store, max_running=1, queue="ours") as (_, tasks):
        await tasks.start("slow")
        queued = await tasks.start("quick")
        async with talking((stranger := Workshop()).server(), store=store):
            await anyio.sleep(0.3)
        async with talking((helper := Workshop()).server(), store=store, queue="ours"):
            await reaching(tasks, queued, "completed")
        workshop.gate.set()
    assert (workshop.runs, stranger.runs, helper.runs) == (["slow"], [], ["quick"])


async def test_a_job_that_comes_up_again_after_an_outage_holds_up_no_queue(workshop, postgresql_url):
    async with talking(workshop.server(), store=postgresql_url, max_running=1) as (_, tasks):
        asking = await reaching(tasks, await tasks.start("interview"), "input_required")
        with psycopg.connect(postgresql_url, options="-c search_path=mcp_ext_tasks") as connection:
            job = "SELECT queue, 'start', jsonb_build_object('id', id) FROM tasks"
            connection.execute(f"INSERT INTO procrastinate_jobs (queue_name, task_name, args) {job}")
        await tasks.start("slow")
        queued = await tasks.start("quick")
        workshop.gate.set()
        await reaching(tasks, queued, "completed")
        assert text_of(await tasks.wait(asking.task_id)) == "ONE TWO THREE"
    assert workshop.runs == [0, "slow", "quick", 2, 3]


async def test_without_an_explicit_store_no_other_host_takes_work(workshop):
    async with talking(workshop.server(), max_running=1) as (_, tasks):
        await tasks.start("slow")
        queued = await tasks.start("quick")
        async with talking((other := Workshop()).server()) as (_, there):
            await anyio.sleep(0.3)
            assert (await there.get(queued.task_id)).status_message == "Queued"
            workshop.gate.set()
            await until(lambda: "quick" in workshop.runs)
    assert other.runs == []


def test_a_task_outlives_its_connection_and_exists_for_its_principal_alone(workshop, store):
    with guarded(workshop, store=store) as url:
        with HttpTaskClient(url, "acme.ada.1") as ada:
            task_id = begin(ada, "slow")
        for token in ("acme.bob.1", "other.ada.1"):
            with HttpTaskClient(url, token) as stranger:
                for method in ("tasks/get", "tasks/update", "tasks/cancel"):
                    real, unreal = ({"taskId": name, "inputResponses": {}} for name in (task_id, "0" * 46))
                    assert stranger.request(method, real)["error"] == stranger.request(method, unreal)["error"]
                stranger.start("subscriptions/listen", {"notifications": {"taskIds": [task_id]}})
                assert stranger.receive()["params"]["notifications"] == {"taskIds": []}
        workshop.gate.set()
        with HttpTaskClient(url, "acme.ada.2") as ada:
            assert poll(ada, task_id)["status"] == "completed"


def test_a_call_that_moves_keeps_its_caller_but_no_token(workshop, store):
    with guarded(workshop, store=store, max_running=1) as url, HttpTaskClient(url, "acme.ada.sesame") as ada:
        begin(ada, "slow")
        task_id = begin(ada, "whoami")
        stored = all_bytes_of(store)
        assert (b"staff" in stored, b"sesame" in stored, b"hunter2" in stored) == (True, False, False)
        with guarded(Workshop(), store=store):
            token = json.loads(poll(ada, task_id)["result"]["content"][0]["text"])
        assert (token["token"], token["subject"], token["scopes"]) == ("", "ada", ["read"])
        assert token["claims"]["groups"] == ["staff"]

        task_id = begin(ada, "whoami")
        workshop.gate.set()
        assert "sesame" in poll(ada, task_id)["result"]["content"][0]["text"]  # It stayed, so it has the real one.


async def test_an_anonymous_call_over_http_gains_no_rights_by_moving_to_a_host_on_stdio(workshop, tmp_path):
    def server():
        server = FastMCP("private")
        server.tool(workshop.quick, auth=lambda ctx: ctx.token is not None)
        server.tool(workshop.slow_sync)
        return server

    store = tmp_path / "tasks.db"
    front = hosting(Tasks(default_mode="always", store=store, max_running=1, queue="ours"), target=server())
    with listening(front.asgi()) as url, HttpTaskClient(url) as anonymous:
        begin(anonymous, "slow_sync")
        task_id = begin(anonymous, "quick")
        token = set_transport("stdio")
        async with talking(server(), store=store, queue="ours"):
            reset_transport(token)  # The host keeps its copy of the context.
            task = await anyio.to_thread.run_sync(poll, anonymous, task_id)
        workshop.gate.set()
    assert workshop.runs == ["sync"], task


def test_a_slow_call_over_http_goes_on_after_its_response_has_ended(workshop):
    host = hosting(Tasks(slow_after=0.05), target=workshop.server())
    with listening(host.asgi()) as url:
        with HttpTaskClient(url) as first:
            task_id = begin(first, "slow")
        workshop.gate.set()
        with HttpTaskClient(url) as second:
            assert poll(second, task_id)["result"]["content"][0]["text"] == "slow"


def test_the_name_header_must_be_the_tasks_id(workshop):
    with listening(hosting(Tasks(default_mode="always"), target=workshop.server()).asgi()) as url:
        client = HttpTaskClient(url)
        message = client.message("tasks/get", {"taskId": begin(client, "quick")})
        assert [client.send(message, {"Mcp-Name": name}).status for name in ("other", None)] == [400, 400]
        assert client.send(message).status == 200
