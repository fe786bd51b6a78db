"""What can go wrong on the way to a URL."""

import asyncio
import base64
import logging
import socket
import ssl
import subprocess

import pytest
from pydantic import ValidationError
from starlette.responses import RedirectResponse
from starlette.routing import Router

from mcp_ext_core import Host, HostError, Upstream, connect
from tests.support.hosts import calculator, config_file, listening
from tests.support.processes import LOOPBACK, require_program
from tests.upstream.stage import ASKABLE, call, converse, elicit, over_http, seen, serving, subscribe, take
from tests.upstream.web import on_http


@pytest.fixture
def site(stage):
    with on_http("old", stage.folder) as site:
        yield site


@pytest.fixture
def client(stage, site, mode):
    config = config_file(stage.folder, '[limits]\nmessage_size = "100 kB"')
    with serving(site.url, config) as url, over_http(url, mode) as client:
        yield client


@pytest.mark.parametrize("status", [404, 400])
def test_a_call_that_a_lost_session_turns_away_runs_once_in_a_new_one(stage, site, client, status):
    site.lost_session_status = status
    subscribe(client, "file:///a")
    site.sessions.clear()
    seen(client, ["change", "file:///a"])
    assert len(stage.journal("tools/call")) == 1
    take(client, "notifications/resources/updated")


def test_a_subscription_that_a_lost_session_turns_away_is_made_in_a_new_one(stage, site, client):
    seen(client)
    site.sessions.clear()
    subscribe(client, "file:///a")
    assert stage.heard("resources/subscribe")["by"] in site.sessions


def test_the_upstreams_sessions_end_with_the_host(site):
    with serving(site.url) as url, over_http(url, "legacy") as client:
        assert seen(client)["by"] in site.sessions
    assert site.sessions == {}


def test_an_upstream_that_keeps_losing_sessions_gets_one_more_try(site, client):
    site.next_responses = [(404, None)] * 3
    assert "error" in client.request(*call())
    assert len(site.next_responses) == 1


def test_new_sessions_back_off_while_none_is_kept(stage, site):
    with serving(site.url) as url, over_http(url, "auto") as client:
        site.keeps_sessions = False
        assert client.request(*call())["error"]["code"] == -32603
    assert len(stage.journal("initialize")) < 10


@pytest.mark.parametrize(
    ("response", "code", "message"),
    [
        (None, -32603, "RemoteProtocolError"),
        ((503, None), -32603, "HTTP 503 Service Unavailable"),
        ((401, None), -32603, "HTTP 401 Unauthorized. Check the credentials"),
        ((400, {"id": None, "error": {"code": -32602, "message": "Bad region"}}), -32602, "Bad region"),
        ((200, {"id": 1, "result": {"text": "x" * 200_000}}), -32603, "limits.message_size"),
        ((200, {"id": 1, "result": {"text": "x" * 200_000}}, True), -32603, "limits.message_size"),
        ((400, {"id": None, "error": {"code": -32602, "message": "Bad region"}}, True), -32602, "Bad region"),
    ],
    ids=["hang-up", "503", "401", "400", "large", "large-gzip", "400-gzip"],
)
def test_any_other_failure_is_named_and_not_repeated_and_the_session_stays(site, client, response, code, message):
    session = seen(client)["by"]
    site.next_responses = [response]
    error = client.request(*call())["error"]
    assert error["code"] == code
    assert message in error["message"]
    assert seen(client)["by"] == session


def test_a_call_whose_answer_the_network_loses_fails_without_a_traceback(site, mode, caplog):
    site.loses_answers = True
    with serving(site.url) as url, over_http(url, mode, capabilities=ASKABLE) as client:
        assert converse(client, *call(elicit("Sure?")))[0]["error"]["code"] == -32603
    assert "RemoteProtocolError" in caplog.text
    assert "Traceback" not in caplog.text


def test_an_event_over_the_limit_fails_its_call(client):
    assert "limits.message_size" in client.request(*call(["text", 200_000]))["error"]["message"]
    assert seen(client)


def test_a_newer_upstream_gets_the_headers_of_its_era_from_an_older_client(stage):
    with on_http("new", stage.folder) as site, serving(site.url) as url, over_http(url, "legacy") as client:
        site.next_responses = [(400, {"id": None, "error": {"code": -32020, "message": "The tool has changed"}})]
        seen(client, region="eu")
    wanted = {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": "run"}
    assert (wanted | {"mcp-param-region": "eu"}).items() <= stage.heard("tools/call")["headers"].items()


async def test_a_certificate_is_checked(stage, monkeypatch):
    key, certificate = stage.folder / "key", stage.folder / "certificate"
    options = f"req -x509 -newkey ed25519 -nodes -subj /CN=site -addext subjectAltName=IP:{LOOPBACK}".split()
    command = [require_program("openssl"), *options, "-keyout", key, "-out", certificate]
    await asyncio.to_thread(subprocess.run, command, check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    with on_http("old", stage.folder, tls) as site:
        with pytest.raises(HostError, match="CERTIFICATE_VERIFY_FAILED"):
            async with Host(site.url).running():
                pass
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        async with connect(Host(site.url)) as client:
            assert (await client.call_tool("run")).structured_content


async def test_the_proxy_of_the_environment_is_used(stage, site, monkeypatch):
    monkeypatch.setenv("http_proxy", site.url.removesuffix("/mcp"))
    monkeypatch.setenv("no_proxy", "")
    with socket.socket() as unheard:
        unheard.bind((LOOPBACK, 0))
        async with connect(Host(url := f"http://{LOOPBACK}:{unheard.getsockname()[1]}/mcp")) as client:
            await client.call_tool("run")
    assert stage.heard("tools/call")["path"] == url


async def test_the_credentials_and_query_of_a_url_and_a_large_argument_arrive_as_written(stage, site):
    async with connect(Host(site.url.replace("//", "//ada:p%40ss@") + "?key=a%2Fb+c")) as client:
        await client.call_tool("run", {"text": "é" * 1_000_000})
    heard = stage.heard("tools/call", arguments={"text": "é" * 1_000_000})
    assert heard["path"] == "/mcp?key=a%2Fb+c"
    assert base64.b64decode(heard["headers"]["authorization"].removeprefix("Basic ")) == b"ada:p@ss"


async def test_a_key_in_the_url_reaches_no_log(site, caplog):
    caplog.set_level(logging.INFO)  # As constructing an MCPServer does.
    async with connect(Host(f"{site.url}?key=s3cret")) as client:
        await client.call_tool("run")
    assert caplog.text
    assert "s3cret" not in caplog.text


async def test_a_redirect_is_followed_only_within_the_origin():
    app = calculator().streamable_http_app()
    with listening(app, "/mcp/") as url:  # Starlette redirects it to /mcp.
        async with connect(Host(url)) as client:
            assert (await client.call_tool("add", {"a": 1, "b": 2})).content[0].text == "3"
        with (
            listening(Router(default=RedirectResponse(url))) as elsewhere,
            pytest.raises(HostError, match="not followed"),
        ):
            async with Host(elsewhere).running():
                pass


async def test_an_event_stream_leaves_its_connection_for_later_calls():
    app, peers = calculator().streamable_http_app(), []

    async def noting_peers(scope, receive, send):
        peers.append(scope.get("client"))
        await app(scope, receive, send)

    with listening(noting_peers) as url:
        async with connect(url, mode="legacy") as client:
            for _ in range(30):
                await client.call_tool("add", {"a": 1, "b": 2})
    assert len(set(peers)) < 15


async def test_a_url_that_cannot_be_reached_is_named_without_its_secrets():
    with socket.socket() as unheard:
        unheard.bind((LOOPBACK, 0))
        address = f"{LOOPBACK}:{unheard.getsockname()[1]}"
        with pytest.raises(HostError, match=rf"{address}/mcp.*ConnectError") as caught:
            async with Host(f"http://user:s3cret@{address}/mcp?key=s3cret").running():
                pass
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"url": "http://"},
        {"url": "http://host", "command": ["x"]},
        {"url": "http://host", "headers": {"A": "s3\ncret"}},
    ],
)
def test_an_upstream_that_makes_no_sense_is_refused_without_quoting_it(options):
    with pytest.raises(ValidationError) as caught:
        Upstream(**options)
    assert "cret" not in str(caught.value)
