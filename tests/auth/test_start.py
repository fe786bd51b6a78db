"""With any fault in the config, nothing is served."""

import threading

import anyio
import pytest
from mcp.server import MCPServer, Server
from mcp_types import CallToolResult, ListToolsResult, Tool
from starlette.testclient import TestClient

from mcp_ext_core import Host, HostError
from tests.auth.bank import bank
from tests.auth.setting import ENTERPRISE, KEY, MACHINES, RESOURCE, call_with, enterprise, machines, protected
from tests.support.hosts import config_file, hosting, wait_until
from tests.support.identity_provider import http

GOOD = {
    "resource": f'"{RESOURCE}"',
    "issuers": '[{ issuer = "https://idp.example.com", jwks = "https://idp.example.com/keys" }]',
    "clients": '[{ id = "desktop", secret = "hush, for this is a secret of some length" }]',
}


def host_with(folder, **changes):
    lines = [f"{name} = {value}" for name, value in (GOOD | changes).items() if value]
    return Host(config=config_file(folder, "\n".join([f'[extensions."{ENTERPRISE}"]', *lines])))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"resource": None}, "the URL that clients use"),
        ({"resource": '"http://mcp.example.com/mcp"'}, "https://"),
        ({"resource": '"mcp.example.com"'}, "write a URL"),
        ({"resource": '"https://mcp.example.com/mcp?a=1"'}, "no query"),
        ({"resource": '"https://MCP.example.com:443/Mcp"'}, "as clients send it.*: https://mcp.example.com/Mcp"),
        ({"issuers": "[]"}, "issuers"),
        ({"issuers": '[{ issuer = "http://idp.example.com" }]'}, "https://"),
        ({"issuers": '[{ issuer = "https://idp.example.com", jwks = "http://localhost.example.com" }]'}, "https://"),
        ({"issuers": '[{ issuer = "https://idp.example.com", tenant = "a" }]'}, "Did you mean 'tenants'"),
        ({"clients": None}, "clients"),
        ({"clients": '[{ id = "a" }]'}, "exactly one of"),
        ({"clients": '[{ id = "a", secret = " " }]'}, "secret"),
        ({"clients": '[{ id = "a", secret = "${NOT_SET}" }]'}, "NOT_SET is not set"),
        ({"clients": f'[{{ id = "a", secret = "{KEY}" }}, {{ id = "a", secret = "{KEY}!" }}]'}, "same id"),
        ({"clients": '[{ id = "a", public_key = "missing.pem" }]'}, "cannot read"),
        ({"clients": '[{ id = "a", public_key = "mcp-ext.toml" }]'}, "PEM public key"),
        ({"signing_key": '"hush"'}, "32 characters"),
        ({"token_lifetime": '"30d"'}, "token_lifetime"),
        ({"tool_scopes": '{ pay = ["two words"] }'}, "no space"),
    ],
)
def test_a_wrong_option_is_named_and_no_secret_is(tmp_path, changes, message):
    with pytest.raises(HostError, match=message) as caught:
        host_with(tmp_path, **changes).asgi()
    assert "hush" not in str(caught.value)


def test_the_documented_options_are_enough(tmp_path):
    (host := host_with(tmp_path)).asgi()
    assert [entry.id for entry in host.entries() if entry.status == "enabled"] == [ENTERPRISE]


def test_the_two_extensions_cannot_disagree(provider):
    hosting(enterprise(provider), machines(resource=RESOURCE)).asgi()
    with pytest.raises(HostError, match=f"{MACHINES}.* share the option resource"):
        hosting(enterprise(provider), machines(resource="https://other.example.com/mcp")).asgi()


def test_a_misspelt_tool_stops_the_start(provider):
    app = hosting(enterprise(provider, tool_scopes={"pya": ["pay"]}), target=bank()).asgi()
    with pytest.raises(HostError, match=r"'pya', which .* Did you mean 'pay'"), TestClient(app):
        pass
    with protected(enterprise(provider, tool_scopes={"later": ["pay"]}, check_tools=False)) as url:
        assert http.post(url).status_code == 401


def slow_to_list(listed):
    """A server whose tools only a request can tell. It answers once `listed` is set."""

    async def list_tools(ctx, params):
        while not listed.is_set():  # noqa: ASYNC110 - It is set from another thread.
            await anyio.sleep(0.005)
        return ListToolsResult(tools=[Tool(name="pay", input_schema={"type": "object"})])

    async def call_tool(ctx, params):
        return CallToolResult(content=[])

    schemas = {"pay": {"type": "object"}}
    return Server("slow", on_list_tools=list_tools, on_call_tool=call_tool, get_tool_input_schema=schemas.get)


@pytest.mark.parametrize(("name", "status"), [("pya", 503), ("pay", 403)])
def test_no_call_slips_in_before_a_late_check_of_the_tools(provider, caplog, name, status):
    target = slow_to_list(listed := threading.Event())
    with protected(enterprise(provider, tool_scopes={name: "pay"}), target=target) as url:
        token = provider.access_token(url, RESOURCE)
        threading.Timer(0.2, listed.set).start()
        assert call_with(token, url, "pay").status == status
        wait_until(lambda: ("Did you mean 'pay'" in caplog.text) == (status == 503))


def test_a_server_that_never_lists_its_tools_leaves_them_unchecked(provider, caplog, monkeypatch):
    monkeypatch.setattr("mcp_ext_core.dispatch.services._LISTING_SECONDS", 0.01)
    with protected(enterprise(provider, tool_scopes={"pay": "pay"}), target=slow_to_list(threading.Event())) as url:
        assert call_with(provider.access_token(url, RESOURCE, scope="pay"), url, "pay").status == 200
    assert "tool_scopes are not checked" in caplog.text


def test_an_allow_list_that_forgets_it_does_not_open_the_server(tmp_path):
    lines = [f"{name} = {value}" for name, value in GOOD.items()]
    config = config_file(tmp_path, "\n".join(['only = ["com.example/*"]', f'[extensions."{ENTERPRISE}"]', *lines]))
    with TestClient(Host(config=config).asgi(), "http://localhost") as client:
        assert client.post("/mcp").status_code == 401


def test_a_bare_server_refuses_what_it_would_not_enforce(provider):
    with pytest.raises(HostError, match="would skip the authentication"):
        MCPServer("bare", extensions=[enterprise(provider)])


def test_secrets_stay_out_of_the_repr(provider):
    assert KEY not in repr(enterprise(provider, signing_key=KEY, clients=[{"id": "a", "secret": KEY}]))
