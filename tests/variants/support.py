"""Short ways to say what most tests of variants need."""

import sys
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from mcp.client import NotificationFilter
from mcp.server import MCPServer
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings

from mcp_ext_core import connect
from mcp_ext_plugins.variants import META_KEY, Variant, Variants
from tests.support.hosts import hosting
from tests.variants.servers import Shop

ID = Variants.identifier


def variant(name, **fields):
    """Backed by a shop of the same name, unless it is given a target."""
    return Variant(**{"id": name, "description": f"About {name}", "target": Shop(name).server} | fields)


def host_of(*variants, main=None, beside=(), config=None, **options):
    listed = [variant(each) if isinstance(each, str) else each for each in variants]
    return hosting(Variants(variants=listed, **options), *beside, target=main, config=config)


def shop_command(name):
    return [sys.executable, str(Path(__file__).with_name("servers.py")), name]


def selecting(name, /, **params):
    return params | ({} if name is None else {"_meta": {META_KEY: name}})


def tool_call(name, tool="who", argument=None):
    return selecting(name, name=tool, arguments={"with": argument})


async def call(client, name, tool="who", argument=None, **options):
    """The text that a tool answers with, in the variant `name` or else the default."""
    return (await client.call("tools/call", tool_call(name, tool, argument), **options))["content"][0]["text"]


def offered(client):
    return [each["id"] for each in client.descriptor(ID)["availableVariants"]]


def hinting(section="extensions", **hints):
    return {section: {ID: {"variantHints": {"hints": hints}}}}


async def until(condition):
    with anyio.fail_after(60):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(0.005)


class Tokens:
    """Any token is valid: `ada:read,write` is Ada's, with two scopes."""

    async def verify_token(self, token):
        subject, _, scopes = token.partition(":")
        return AccessToken(token=token, client_id="tests", subject=subject, scopes=scopes.split(","))


def with_auth():
    auth = AuthSettings(issuer_url="https://idp.example.com", resource_server_url=None)
    return MCPServer("guarded", token_verifier=Tokens(), auth=auth, log_level=None)


class Heard(list):
    """Each notification that a client gets."""

    def note(self, message):
        self.append(message)
        return message

    def of(self, ending, *fields):
        found = (message for message in self if message.method.endswith(ending))
        return [(message.meta.get(META_KEY), *(message.params[name] for name in fields)) for message in found]


@asynccontextmanager
async def hearing(target, mode, *halves, **options):
    heard = Heard()
    async with connect(target, *halves, mode=mode, middleware=[NotificationFilter(heard.note)], **options) as client:
        yield client, heard


@asynccontextmanager
async def subscribed(client, heard, name, *uris):
    """In either era, to those resources and to changes of the tool list."""
    if client.protocol_version < "2026":
        await call(client, name)
        for uri in uris:
            await client.call("resources/subscribe", selecting(name, uri=uri))
        yield
        return
    wanted = {"toolsListChanged": True, "resourceSubscriptions": list(uris)}
    async with anyio.create_task_group() as group:
        group.start_soon(client.call, "subscriptions/listen", selecting(name, notifications=wanted))
        await until(lambda: (name,) in heard.of("acknowledged"))
        yield
        group.cancel_scope.cancel()
