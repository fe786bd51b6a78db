"""With any fault in the config, nothing is served."""

import sys

import httpx2
import pytest
from mcp import MCPError
from mcp.server import MCPServer
from starlette.testclient import TestClient

from mcp_ext_core import Extension, Host, HostError, intercept
from tests.auth.bank import bank
from tests.auth.setting import BANK, ENTERPRISE, MACHINES, RESOURCE, enterprise, machines, protected
from tests.support.hosts import config_file, hosting, wait_until

GOOD = {
    "resource": f'"{RESOURCE}"',
    "issuers": '[{ issuer = "https://idp.example.com", jwks = "https://idp.example.com/keys" }]',
    "clients": '[{ id = "desktop", secret = "hush" }]',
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
        ({"issuers": "[]"}, "issuers"),
        ({"issuers": '[{ issuer = "http://idp.example.com" }]'}, "https://"),
        ({"issuers": '[{ issuer = "https://idp.example.com", jwks = "http://localhost.example.com" }]'}, "https://"),
        ({"issuers": '[{ issuer = "https://idp.example.com", tenant = "a" }]'}, "Did you mean 'tenants'"),
        ({"clients": None}, "clients"),
        ({"clients": '[{ id = "a" }]'}, "exactly one of"),
        ({"clients": '[{ id = "a", secret = " " }]'}, "secret"),
        ({"clients": '[{ id = "a", secret = "${NOT_SET}" }]'}, "NOT_SET is not set"),
        ({"clients": '[{ id = "a", secret = "hush" }, { id = "a", secret = "b" }]'}, "same id"),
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
        assert httpx2.post(url).status_code == 401


def test_a_misspelt_tool_of_an_upstream_stops_the_serving(provider, caplog):
    with protected(enterprise(provider, tool_scopes={"pya": ["pay"]}), target=[sys.executable, str(BANK)]) as url:
        wait_until(lambda: httpx2.post(url).status_code == 503)
    assert "Did you mean 'pay'" in caplog.text


def test_a_guard_that_hides_an_upstreams_tools_leaves_them_unchecked(provider, caplog):
    class Closed(Extension):
        identifier = "com.example/closed"

        @intercept("tools/list")
        async def refuse(self, ctx, call_next):
            raise MCPError(-32600, "Who is asking?")

    scoped = enterprise(provider, tool_scopes={"pay": ["pay"]})
    with protected(Closed(), scoped, target=[sys.executable, str(BANK)]) as url:
        wait_until(lambda: "tool_scopes are unchecked" in caplog.text)
        assert httpx2.post(url).status_code == 401


def test_a_bare_server_refuses_what_it_would_not_enforce(provider):
    with pytest.raises(HostError, match="would skip the authentication"):
        MCPServer("bare", extensions=[enterprise(provider)])


def test_secrets_stay_out_of_the_repr(provider):
    assert "hush" not in repr(enterprise(provider, signing_key="hush" * 8, clients=[{"id": "a", "secret": "hush"}]))
