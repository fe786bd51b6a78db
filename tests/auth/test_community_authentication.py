"""`Extension.authentication`, as any extension can use it, and the health check."""

import pytest
from mcp.server.auth.provider import AccessToken
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Route
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from mcp_ext_core import Authentication, Extension, Host, HostError
from tests.auth.bank import bank
from tests.auth.setting import protected
from tests.support.hosts import config_file, hosting, listening, wait_until
from tests.support.identity_provider import http, origin_of
from tests.support.sites import install
from tests.support.wire import HttpClient
from tests.transports.test_asgi import Web, guarded_mcpserver

KEY = {"X-Key": "right"}


async def check_key(connection):
    if connection.headers.get("x-key") != "right":
        return PlainTextResponse("No key", 401)
    return AccessToken(token="right", client_id="ada", scopes=[])


class ApiKey(Extension):
    identifier = "org.example/last-by-id"

    def authentication(self):
        help_page = Route("/help", PlainTextResponse("Ask for a key"))
        return Authentication(check_key, open_routes=[help_page], public_url="https://mcp.example.com:8443/mcp")


def test_other_extensions_and_the_target_are_behind_it_whatever_the_order():
    with protected(web := Web(), ApiKey()) as url, HttpClient(url) as client:
        paths = ["/page/a", "/pages/a", "/accounts", "/mcp"]
        assert [client.http("GET", path=path).status for path in paths] == [401] * 4
        assert (client.http("GET", path="/help").body, web.seen) == (b"Ask for a key", ["start"])
        client.headers = KEY
        assert [client.http("GET", path=path).status for path in paths[:3]] == [200] * 3
        assert client.result("whoami")["client"] == "ada"


def test_a_websocket_is_behind_it():
    with TestClient(hosting(Web(), ApiKey()).asgi()) as client:
        with client.websocket_connect("ws://localhost/live", headers=KEY) as socket:
            assert socket.receive_text() == "hello"
        with pytest.raises(WebSocketDisconnect), client.websocket_connect("ws://localhost/live"):
            pass


def test_its_public_host_and_origin_are_allowed_and_no_other():
    with protected(ApiKey()) as url:
        for headers, status in [
            ({"Host": "mcp.example.com:8443", "Origin": "https://mcp.example.com:8443"}, 200),
            ({"Host": "mcp.example.com"}, 200),
            ({"Host": "other.example.com"}, 421),
            ({"Origin": "https://mcp.example.com"}, 403),
        ]:
            assert http.get(f"{origin_of(url)}/accounts", headers=KEY | headers).status_code == status


def test_a_page_of_an_allowed_origin_can_ask_first_and_read_a_refusal(tmp_path):
    config = config_file(tmp_path, '[http]\nallowed_origins = ["https://app.example.com"]')
    page = {"Origin": "https://app.example.com"}
    with listening(hosting(ApiKey(), config=config).asgi()) as url:
        assert http.options(url, headers=page | {"Access-Control-Request-Method": "POST"}).status_code == 200
        reply = http.post(url, headers=page)
        assert (reply.status_code, reply.headers["Access-Control-Allow-Origin"]) == (401, page["Origin"])


def test_once_it_has_crashed_nothing_is_served():
    class Crashing(ApiKey, Web):
        def http_middleware(self):
            return []

    with protected(Crashing()) as url, HttpClient(url, headers=KEY) as client:
        client.result("crash")
        wait_until(lambda: client.http("GET", path="/health").status == 503)
        assert {client.http("GET", path=path).status for path in ("/mcp", "/accounts", "/help")} == {503}


def test_an_error_in_its_check_lets_nothing_through():
    class Faulty(ApiKey):
        def authentication(self):
            async def check(connection):
                return {"/accounts": None}[connection.url.path]

            return Authentication(check)

    with protected(Faulty()) as url, HttpClient(url) as client:
        assert [client.http("GET", path=path).status for path in ("/mcp", "/accounts")] == [500, 500]


def test_only_one_party_can_authenticate():
    class Second(ApiKey):
        identifier = "com.example/second"

    for host in (hosting(ApiKey(), Second()), hosting(ApiKey(), target=guarded_mcpserver())):
        with pytest.raises(HostError, match="only one can"):
            host.asgi()


def test_one_that_could_go_missing_unnoticed_is_refused(tmp_path, monkeypatch):
    install(tmp_path, ApiKey.identifier, "from tests.auth.test_community_authentication import ApiKey as Plugin")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(HostError, match="mcp-critical"):
        Host().asgi()
    Host(enable=[ApiKey.identifier]).asgi()


def test_every_host_answers_a_health_check_under_any_name():
    with listening(Starlette(routes=[Mount("/tools", Host().asgi())]), "/tools/health") as url:
        reply = http.get(url, headers={"Host": "pod.internal"})
        assert (reply.status_code, reply.text) == (200, "ok")


def test_an_open_target_keeps_its_own_health_check():
    with listening(Host(bank()).asgi(), "/health") as url:
        assert http.get(url).text == "3 accounts"
