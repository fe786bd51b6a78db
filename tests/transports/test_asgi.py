"""`Host.asgi()`: mounting it, and what extensions add to the target's own app."""

import asyncio
from contextlib import asynccontextmanager

import anyio
import pytest
from fastmcp import FastMCP
from fastmcp.server.auth import StaticTokenVerifier
from mcp.server import MCPServer, Server
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Route, WebSocketRoute
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from mcp_ext_core import Extension, Host, HostError, method
from tests.support.hosts import config_file, hosting, listening, wait_until
from tests.support.wire import HttpClient

TOKENS = {
    "ada": {"client_id": "ada", "scopes": ["use"]},
    "bob": {"client_id": "bob", "scopes": ["use"]},
    "guest": {"client_id": "guest", "scopes": []},
}


def stamping(app, seen):
    async def stamp(scope, receive, send):
        seen.append(scope["path"])
        await app(scope, receive, send)

    return stamp


async def show_path(request):
    return PlainTextResponse(f"page {request.path_params.get('name')}")


class Web(Extension):
    identifier = "com.example/web"
    seen: list[str] = []  # noqa: RUF012

    def routes(self):
        async def greet(socket):
            await socket.accept()
            await socket.send_text("hello")
            await socket.close()

        pages = [Route("/{name}", show_path)]
        return [Mount("/pages", routes=pages), Route("/page/{name}", show_path), WebSocketRoute("/live", greet)]

    def http_middleware(self):
        return [Middleware(stamping, self.seen)]

    @asynccontextmanager
    async def extension_lifespan(self):
        async def work():
            await crash.wait()
            raise RuntimeError("crash")

        crash = asyncio.Event()
        self.seen.append("start")
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(work)
                yield crash
                tasks.cancel_scope.cancel()
        finally:
            self.seen.append("stop")

    @method("whoami")
    async def whoami(self):
        return {"client": (token := get_access_token()) and token.client_id}

    @method("crash")
    async def crash(self, ctx):
        ctx.extension_state(self).set()


class Verifier:
    async def verify_token(self, token):
        return AccessToken(token=token, **TOKENS[token]) if token in TOKENS else None


def guarded_mcpserver():
    auth = AuthSettings(issuer_url="https://issuer.example", resource_server_url=None, required_scopes=["use"])
    return MCPServer("guarded", log_level=None, auth=auth, token_verifier=Verifier())


def guarded_fastmcp():
    return FastMCP("guarded", auth=StaticTokenVerifier(TOKENS, required_scopes=["use"]))


GUARDED = [guarded_mcpserver, guarded_fastmcp]


def bearer(token):
    return {"Authorization": token and f"Bearer {token}"}


@pytest.fixture(scope="module", params=GUARDED)
def guarded(request):
    (target := request.param()).custom_route("/health", ["GET"])(show_path)
    with listening(hosting(web := Web(), target=target).asgi()) as url:
        yield url, web


@pytest.mark.parametrize("token", [None, "unknown", "guest"])
def test_nothing_that_is_added_runs_without_a_good_token(guarded, mode, token):
    url, web = guarded
    web.seen.clear()
    with HttpClient(url, mode, headers=bearer(token)) as client:
        calls = [client.send(client.message("whoami")), *(client.http("GET", path=p) for p in ("/page/a", "/pages/a"))]
        assert {call.status for call in calls} <= ({401, 403} if token == "guest" else {401})
        assert all(call.headers["WWW-Authenticate"].startswith("Bearer") for call in calls)
        assert client.http("GET", path="/health").status == 200
    assert web.seen == []


def test_with_a_token_routes_middleware_and_the_principal_are_there(guarded, mode):
    url, web = guarded
    web.seen.clear()
    with HttpClient(url, mode, headers=bearer("ada")) as client:
        client.open()
        assert client.result("whoami")["client"] == "ada"
        assert [client.http("GET", path=path).body for path in ("/page/a", "/pages/b")] == [b"page a", b"page b"]
    assert web.seen[-3:] == ["/mcp", "/page/a", "/pages/b"]


def test_a_session_exists_only_for_its_owner(guarded):
    with HttpClient(guarded[0], "legacy", headers=bearer("ada")) as client:
        client.open()
        assert client.send(client.message("whoami"), bearer("bob")).status == 404
        assert [client.http(verb, headers=bearer("bob")).status for verb in ("GET", "DELETE")] == [404, 404]
        assert client.result("whoami")["client"] == "ada"


@pytest.mark.parametrize("make", GUARDED)
def test_a_websocket_route_needs_a_token_too(make):
    with TestClient(hosting(Web(), target=make()).asgi()) as client:
        with client.websocket_connect("ws://localhost/live", headers=bearer("ada")) as socket:
            assert socket.receive_text() == "hello"
        for headers in ({}, bearer("unknown"), bearer("guest")):
            with pytest.raises(WebSocketDisconnect), client.websocket_connect("ws://localhost/live", headers=headers):
                pass


@pytest.mark.parametrize("make", [*GUARDED, MCPServer, FastMCP])
def test_a_catch_all_route_of_the_target_does_not_hide_the_endpoint(make):
    target = make() if make in GUARDED else make("open", **{"log_level": None} if make is MCPServer else {})
    target.custom_route("/{name:path}", ["GET", "POST"])(show_path)
    with listening(hosting(Web(), target=target).asgi()) as url, HttpClient(url, headers=bearer("ada")) as client:
        assert client.http("GET", path="/other").body == b"page other"
        assert b'"result"' in client.send(client.message("whoami")).body


@pytest.mark.parametrize("make", [lambda: None, guarded_fastmcp], ids=["open", "guarded"])
@pytest.mark.parametrize("with_lifespan", [True, False])
def test_the_app_can_be_mounted(make, with_lifespan):
    app = hosting(web := Web(), target=make()).asgi()
    outer = Starlette(routes=[Mount("/tools", app)], lifespan=app.lifespan if with_lifespan else None)
    with listening(outer, "/tools/mcp") as url:
        assert web.seen == ["start"] * with_lifespan
        for mode in ("auto", "legacy"):
            with HttpClient(url, mode, headers=bearer("ada")) as client:
                assert Web.identifier in client.open()["capabilities"]["extensions"]
                assert "client" in client.result("whoami")
                assert client.http("GET", path="/tools/pages/a").body == b"page a"
    assert (web.seen.count("start"), web.seen[-1]) == (1, "stop")


def test_a_mounted_app_that_cannot_start_serves_nothing():
    class Unstartable(Web):
        def extension_lifespan(self):
            raise OSError("secret")

    outer = Starlette(routes=[Mount("/", hosting(Unstartable()).asgi())])
    with listening(outer) as url, HttpClient(url) as client:
        call = client.send(client.message("server/discover"))
        assert (call.status, b"secret" in call.body) == (503, False)


def test_the_middleware_of_a_crashed_extension_is_never_skipped():
    with listening(hosting(Web()).asgi()) as url, HttpClient(url) as client:
        client.result("crash")
        wait_until(lambda: client.send(client.message("server/discover")).status == 503)


def test_a_low_level_server_with_an_app_of_its_own_is_refused():
    (server := Server("own")).streamable_http_app(token_verifier=Verifier())
    with pytest.raises(HostError, match="authentication cannot be kept"):
        Host(server).asgi()


def test_a_target_whose_endpoint_has_an_unknown_guard_is_refused():
    class Wrapping(MCPServer):
        def streamable_http_app(self):
            app = super().streamable_http_app()
            app.routes[0].app = stamping(app.routes[0].app, [])
            return app

    with pytest.raises(HostError, match="in a way that cannot be kept"):
        Host(Wrapping("own", log_level=None)).asgi()


@pytest.mark.parametrize(("origin", "status"), [("https://app.example.com", 200), ("https://appxexample.com", 403)])
def test_only_a_page_of_an_allowed_origin_passes_the_browsers_preflight(tmp_path, origin, status):
    host = Host(config=config_file(tmp_path, '[http]\nallowed_origins = ["https://app.example.com"]'))
    asking = {"Origin": origin, "Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "mcp-method"}
    with TestClient(host.asgi(), base_url="http://localhost") as client:
        reply = client.options("/mcp", headers=asking)
    assert reply.status_code == status
    assert reply.headers.get("Access-Control-Allow-Origin") == (origin if status == 200 else None)


@pytest.mark.parametrize("size", ['"1,024 KB"', '"1,5 MB"', "true"])
def test_a_size_that_would_be_read_as_one_byte_is_refused(tmp_path, size):
    with pytest.raises(HostError, match=r"limits\.message_size: write a size as"):
        Host(config=config_file(tmp_path, f"[limits]\nmessage_size = {size}"))
