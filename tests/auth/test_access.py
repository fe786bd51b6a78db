"""What a token, or the lack of one, gives access to."""

import json
import sys

import pytest
from fastmcp import FastMCP, FastMCPApp
from fastmcp.server.dependencies import get_access_token as fastmcp_token
from fastmcp.server.providers.addressing import hashed_backend_name
from mcp import MCPError
from mcp.server.auth.middleware.auth_context import auth_context_var, get_access_token
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser

from mcp_ext_core import Extension, connect, method
from tests.auth.bank import bank
from tests.auth.setting import BANK, ISSUER, RESOURCE, bearer, call_with, enterprise, machines, protected
from tests.support.hosts import hosting
from tests.support.identity_provider import http, origin_of
from tests.support.wire import HttpClient

METADATA = f'resource_metadata="{ISSUER}/.well-known/oauth-protected-resource/mcp"'


@pytest.mark.parametrize("path", ["/mcp", "/mcp/", "/accounts", "/missing", "/oauth/token/../../mcp", "/a/health"])
@pytest.mark.parametrize("verb", ["GET", "POST", "DELETE", "OPTIONS"])
def test_nothing_answers_without_a_token(url, verb, path):
    with HttpClient(url) as client:
        call = client.http(verb, path=path)
        assert (call.status, call.headers["WWW-Authenticate"]) == (401, f"Bearer {METADATA}")


def test_the_health_check_is_ours_and_the_targets_routes_need_a_token(provider, url):
    assert http.get(f"{origin_of(url)}/health").text == "ok"
    headers = bearer(provider.access_token(url, RESOURCE))
    assert http.get(f"{origin_of(url)}/accounts", headers=headers).text == "3 accounts"


def test_only_our_own_tokens_are_accepted(provider, url):
    good, other = provider.access_token(url, RESOURCE), provider.access_token(url, RESOURCE, scope="pay")
    spliced = f"{other.rpartition('.')[0]}.{good.rpartition('.')[2]}"
    for token in ("", "nonsense", "é.é.é", spliced, provider.assertion(RESOURCE)):
        call = call_with(token, url)
        assert (call.status, 'error="invalid_token"' in call.headers["WWW-Authenticate"]) == (401, True)
    assert http.get(f"{origin_of(url)}/accounts", params={"access_token": good}).status_code == 401


def test_a_tool_that_needs_a_scope_challenges_for_it(provider, url, mode):
    with HttpClient(url, mode, headers=bearer(provider.access_token(url, RESOURCE, scope="read"))) as client:
        assert client.open()["capabilities"]["extensions"] == {
            enterprise(provider).identifier: {},
            machines().identifier: {},
        }
        assert "pay" in [tool["name"] for tool in client.result("tools/list")["tools"]]
        call = client.send(client.message("tools/call", {"name": "pay"}))
        challenge = call.headers["WWW-Authenticate"]
        assert call.status == 403
        assert all(part in challenge for part in ('error="insufficient_scope"', 'scope="pay read"', METADATA))
        client.headers = bearer(provider.access_token(url, RESOURCE, scope="read pay"))
        assert client.result("tools/call", {"name": "pay"})["content"][0]["text"] == "paid"


def test_required_scopes_hold_for_every_route(provider):
    with protected(enterprise(provider, required_scopes=["staff"])) as url:
        assert 'scope="staff"' in http.get(url).headers["WWW-Authenticate"]
        for scope, status in (("guest", 403), ("staff", 200)):
            token = provider.access_token(url, RESOURCE, scope=scope)
            page = http.get(f"{origin_of(url)}/accounts", headers=bearer(token))
            assert (call_with(token, url).status, page.status_code) == (status, status)


OTHERS = [{"sub": "bob", "tenant": "acme"}, {"tenant": "rival"}, {}]


@pytest.mark.parametrize("other", OTHERS, ids=str)
def test_a_session_belongs_to_one_subject_of_one_tenant(provider, url, other):
    with HttpClient(url, "legacy", headers=bearer(provider.access_token(url, RESOURCE, tenant="acme"))) as client:
        client.open()
        for claims, status in ((other, 404), ({"tenant": "acme"}, 200)):
            headers = bearer(provider.access_token(url, RESOURCE, **claims))
            assert client.send(client.message("ping"), headers).status == status


@pytest.mark.parametrize("other", OTHERS, ids=str)
def test_request_state_belongs_to_one_subject_of_one_tenant(provider, url, other):
    def confirm(claims, **params):
        with HttpClient(url, headers=bearer(provider.access_token(url, RESOURCE, **claims))) as client:
            return client.request("tools/call", {"name": "confirm", **params})

    state = confirm({"tenant": "acme"})["result"]["requestState"]
    assert confirm(other, requestState=state)["error"]["code"] == -32602
    assert confirm({"tenant": "acme"}, requestState=state)["result"]["content"][0]["text"] == "confirmed"


def test_tenants_do_not_share_a_process_of_an_upstream(provider):
    with protected(enterprise(provider, tool_scopes={"pay": "pay"}), target=[sys.executable, str(BANK)]) as url:

        def process_of(tenant):
            with HttpClient(url, headers=bearer(provider.access_token(url, RESOURCE, tenant=tenant))) as client:
                return client.result("tools/call", {"name": "whoami"})["structuredContent"]["process"]

        assert process_of("acme") == process_of("acme") != process_of("rival")


def test_a_fastmcp_tool_sees_the_token(provider):
    @(target := FastMCP("open")).tool
    def whoami() -> str:
        return f"{fastmcp_token().claims['email']} may {fastmcp_token().scopes[0]}"

    with protected(enterprise(provider), target=target) as url:
        token = provider.access_token(url, RESOURCE, email="ada@example.com", scope="read")
        assert b"ada@example.com may read" in call_with(token, url).body
        assert call_with("", url).status == 401


def test_the_hashed_name_of_a_fastmcp_tool_needs_its_scope_too(provider):
    (app := FastMCPApp("till")).tool(name="pay", model=True)(lambda: "paid")
    (target := FastMCP("shop")).add_provider(app, namespace="till")
    alias = hashed_backend_name("till", "pay")
    with protected(enterprise(provider, tool_scopes={"till_pay": "pay"}), target=target) as url:
        assert b"paid" in call_with(provider.access_token(url, RESOURCE, scope="pay"), url, alias).body
        refused = json.loads(call_with(provider.access_token(url, RESOURCE), url, alias).body)
        assert refused["error"]["data"] == {"error": "insufficient_scope"}


class Later(Extension):
    """Runs a call as a task does: with what was stored of the token, and no HTTP request."""

    identifier = "com.example/later"

    @method("later")
    async def later(self, ctx, changes: dict[str, object]):
        stored = get_access_token().model_copy(update={"token": "", **changes})
        auth_context_var.set(AuthenticatedUser(stored))
        try:
            result = await self.host.call("tools/call", {"name": "pay", "_meta": ctx.params["_meta"]}, None)
        except MCPError as error:
            return {"outcome": error.data["error"]}
        return {"outcome": result["content"][0]["text"]}


def test_a_stored_call_needs_the_scope_and_a_source_that_is_still_trusted(provider):
    with protected(Later(), enterprise(provider, tool_scopes={"pay": "pay"})) as url:
        for scope, changes, outcome in [
            ("pay", {}, "paid"),
            ("read", {}, "insufficient_scope"),
            ("pay", {"claims": {"iss": "https://removed.example.com", "sub": "ada"}}, "invalid_token"),
            ("pay", {"client_id": "removed"}, "invalid_token"),
        ]:
            with HttpClient(url, headers=bearer(provider.access_token(url, RESOURCE, scope=scope))) as client:
                assert client.result("later", {"changes": changes})["outcome"] == outcome


async def test_whoever_starts_the_process_needs_no_token(provider):
    async with connect(hosting(enterprise(provider, tool_scopes={"pay": ["pay"]}), target=bank())) as client:
        assert (await client.call_tool("pay")).content[0].text == "paid"
