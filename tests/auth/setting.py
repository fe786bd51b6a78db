"""Protected hosts, in this process and in their own."""

import json
from contextlib import contextmanager
from pathlib import Path

from cryptography.hazmat.primitives import serialization

from mcp_ext_plugins.auth import ClientCredentials, EnterpriseAuthorization
from tests.auth.bank import bank
from tests.support.hosts import config_file, hosting, listening
from tests.support.identity_provider import CLIENT, JWT_BEARER, http, origin_of
from tests.support.processes import MCP_EXT, serving
from tests.support.wire import HttpClient

BANK = Path(__file__).with_name("bank.py")
RESOURCE = "https://mcp.example.com/mcp"
"""Only ever a name: the hosts listen on loopback, as behind a reverse proxy."""
ISSUER = origin_of(RESOURCE)
KEY = "a signing key that is long enough for anyone"
ROBOT = ("robot", "the robot's secret, which nobody will guess")
ENTERPRISE, MACHINES = EnterpriseAuthorization.identifier, ClientCredentials.identifier


def enterprise(provider, **options):
    usual = {
        "resource": RESOURCE,
        "issuers": [{"issuer": provider.issuer, "jwks": provider.jwks}],
        "clients": [{"id": CLIENT[0], "secret": CLIENT[1]}],
    }
    return EnterpriseAuthorization(**usual | options)


def machines(*clients, **options):
    return ClientCredentials(clients=clients or [{"id": ROBOT[0], "secret": ROBOT[1], "scopes": ["pay"]}], **options)


def protected(*extensions, target=None):
    return listening(hosting(*extensions, target=target or bank()).asgi())


@contextmanager
def served(provider, folder, *, machines="", address="127.0.0.1"):
    """`mcp-ext serve` with both extensions, at a resource that a client can reach. `machines` is more TOML."""

    def command(port):
        text = f"""
            [extensions."{ENTERPRISE}"]
            resource = "http://127.0.0.1:{port}/mcp"
            issuers = [{{ issuer = "{provider.issuer}" }}]
            clients = [{{ id = "{CLIENT[0]}", secret = "${{DESKTOP_SECRET}}" }}]
            tool_scopes = {{ pay = ["pay"] }}

            [extensions."{MACHINES}"]
            clients = [{{ id = "{ROBOT[0]}", secret = {json.dumps(ROBOT[1])}, scopes = ["pay"] }}, {machines}]
        """
        config = config_file(folder, text)
        return [*MCP_EXT, "serve", "--config", config, "--http", f"{address}:{port}", BANK]

    with serving(command, env={"DESKTOP_SECRET": CLIENT[1]}) as host:
        yield host


def ask_for_token(url, auth=CLIENT, **form):
    form = {"grant_type": JWT_BEARER if "assertion" in form else "client_credentials"} | form
    return http.post(f"{origin_of(url)}/oauth/token", data=form, auth=auth)


def refusal(reply):
    return reply.status_code, reply.json().get("error")


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def call_with(token, url, tool="whoami"):
    """The HTTP response to one call."""
    with HttpClient(url, headers=bearer(token)) as client:
        call = client.send(client.message("tools/call", {"name": tool}))
        assert call.body
        return call


def principal_of(token, url):
    return json.loads(call_with(token, url).body)["result"]["structuredContent"]["principal"]


def private_pem(key):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(*form).decode()


def public_pem(key):
    return key.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
