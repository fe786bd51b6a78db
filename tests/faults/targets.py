"""What must hold for any bytes that we parse. Each target has seeds, among them all inputs that ever failed."""

import asyncio
import base64
import codecs
import json
import re
import tempfile
import time
import tomllib
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode

import httpx2
from anyio.from_thread import start_blocking_portal
from jwt import get_algorithm_by_name
from jwt.utils import base64url_decode, base64url_encode
from mcp import MCPError

from mcp_ext_core import HostError, Upstream, is_valid_extension_id
from mcp_ext_core.extension.options import configure
from mcp_ext_core.registry import names, record
from mcp_ext_core.registry.config import Config
from mcp_ext_core.settings import Settings
from mcp_ext_core.transports import wire
from mcp_ext_core.transports.http.listener import Address
from mcp_ext_core.transports.lines import LineReader, LineTooLongError
from mcp_ext_plugins.auth.clients import ASSERTION_TYPE
from mcp_ext_plugins.tasks import Tasks
from mcp_ext_plugins.variants import Variants, tokens
from tests.auth import setting
from tests.support.hosts import hosting
from tests.support.identity_provider import CLIENT, JWT_BEARER, identity_provider, new_key, sign

LINE_LIMIT = 600
FORM = "application/x-www-form-urlencoded"
LABEL = "[A-Za-z]([A-Za-z0-9-]*[A-Za-z0-9])?"
ID = re.compile(rf"{LABEL}(\.{LABEL})*/[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?")
TARGETS = {}
"""By name: a context manager that yields the check, and the seeds."""


def target(*seeds):
    def register(generator):
        TARGETS[generator.__name__] = contextmanager(generator), seeds

    return register


@target(
    b'\x05{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"a":[1.5e3,null,"\\u00e9"]}}\r\n\n',
    b'\x01\xef\xbb\xbf{"jsonrpc":"2.0","id":"a","result":{}}\n{"jsonrpc":"2.0","id":null,"method":"notifications/x"}',
    b'\x40{"jsonrpc":"2.0","id":2,"error":{"code":1,"message":"m","data":NaN}}\n' + b"[" * 700,
    b'\x09{"jsonrpc":"2.0","id":"\\ud83d\\ude00","method":"ping","params":{"a":"\\ud800"}}',
    b'\x09{"jsonrpc":"2.0","id":1,"method":"x","params":{"a":[-1e999]}}',
)
def framing():
    """The first byte is the size of the chunks in which the rest arrives."""

    async def lines_of(stream, size):
        reader, lines = LineReader(LINE_LIMIT), []
        reader.connection_made(SimpleNamespace(pause_reading=lambda: None))
        for start in range(0, len(stream), size):
            reader.data_received(stream[start : start + size])
        reader.connection_lost(None)
        while lines[-1:] != [None]:
            try:
                lines.append(await reader.read())
            except LineTooLongError:
                lines.append("too long")
        return lines[:-1]

    def check(data):
        stream = data[1:]
        lines = runner.get_loop().run_until_complete(lines_of(stream, max(b"\x01" + data[:1])))
        whole = [
            line.removeprefix(codecs.BOM_UTF8) if len(line) <= LINE_LIMIT else "too long"
            for line in stream.split(b"\n")
        ]
        assert lines == [line for line in whole if line.strip()]
        for line in set(lines) - {"too long"}:
            try:
                message = wire.decode(line)
            except wire.MalformedError as error:
                json.loads(wire.encode(error.reply))
            else:
                given, passed_on = json.loads(line), json.loads(encoded := wire.encode(message))
                assert b"\n" not in encoded
                assert all(passed_on[key] == given[key] for key in passed_on.keys() - {"error"})

    with asyncio.Runner() as runner:
        yield check


@target(b"fast\0slow\0ZmFzdA==.page 2", b"a.b\0\xc3\xa9\0w6k=..")
def cursors():
    """Two variants' IDs and a cursor or request state, with zero bytes between."""

    def check(data):
        ours, other, token = (data.decode(errors="replace") + "\0\0").split("\0")[:3]
        assert tokens.unbind_cursor(tokens.bind(ours, token), ours, [ours, other]) == token
        for state in (token, None):
            assert tokens.unbind_state(tokens.bind(ours, state), ours) == state
        for given in (token, tokens.bind(other, token)):
            with suppress(MCPError):
                assert tokens.bind(ours, tokens.unbind_cursor(given, ours, [ours, other])) == given
            with suppress(MCPError):
                assert tokens.bind(ours, tokens.unbind_state(given, ours)) == given

    yield check


@target(b"com.example/hello", b"io.modelcontextprotocol/a-b_c.d", b"tasks", b"[::1]:8000", b"localhost:80\n")
def ids():
    """As an extension's ID, as what a user types for one, and as an address, which is only parsed."""

    def check(data):
        text = data.decode(errors="surrogateescape")
        assert is_valid_extension_id(text) == bool(ID.fullmatch(text))
        with suppress(HostError):
            assert is_valid_extension_id(names.resolve_id(text, []))
        with suppress(HostError):
            address = Address.parse(text)
            assert Address.parse(f"{address.host}:{address.port}") == address

    yield check


@target(
    b'only = ["com.example/*"]\norder = ["${HOME}$${x}"]\n[extensions."com.example/hello"]\nenabled = true # c\r\n',
    b'\xef\xbb\xbf[limits]\nmessage_size = "1.5 MiB"\nrequests_in_flight = 5\nstart = "PT1H"\ndrain = "1h30m"\n',
    b'http = { allowed_hosts = ["a"], max_sessions = 1, session_idle = 1.5e3 }\nlimits.message_size = 1e3',
    b'[upstream]\nurl = "http://a:1/b?key=c"\nheaders = { A = "b" }\ncwd = "~/a"\nidle = "P1Y2W"\n',
    b'upstream.cwd = "~nobody-has-this-name/a"\nextensions.tasks.store = "~\\u0000"',
    b"limits.requests_in_flight = " + b"9" * 5000,
    b"upstream.env = " + b"[" * 101 + b"]" * 101,
    b'[extensions.tasks]\nstore = "~/a.db"\nttl = "2w"\nmodes = { a = "always" }\nrerun = ["a"]\nmax_runs = 2\n',
    b'[[extensions.variants.variants]]\nid = "a"\ndescription = "d"\ntarget.command = ["a"]\nhints = { a = "b" }\n',
)
def config():
    """Reading a file, and editing it as `mcp-ext disable` does. Nothing that it names is opened or started."""

    def check(data):
        path.write_bytes(data)
        try:
            loaded = Config.load(path)
        except HostError:
            return
        for read in (
            lambda: (loaded.variables, loaded.only, loaded.order),
            lambda: Settings.read(loaded),
            lambda: str(configure(Upstream, loaded.table("upstream"), loaded.folder)),
            lambda: configure(Tasks, loaded.options("tasks"), loaded.folder),
            lambda: configure(Variants, loaded.options("variants") | {"rank": None}, loaded.folder),  # That imports.
        ):
            with suppress(HostError):
                read()
        try:
            record.write_to_config(path, "com.example/hello", {"enabled": False})
        except HostError:
            assert path.read_bytes() == data
        else:
            assert tomllib.loads(path.read_bytes().decode())["extensions"]["com.example/hello"]["enabled"] is False

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "mcp-ext.toml")
        yield check


@target(
    b"0Bearer eyJhbGciOiJIUzI1NiIsInR5cCI6ImF0K2p3dCJ9.eyJleHAiOjF9.AAAA",
    b"1Basic " + base64.b64encode(b"robot:wrong%20secret"),
    b"2grant_type=client_credentials&scope=pay+more&resource=https%3A%2F%2Fa&client_id=robot",
    b'3{"sub":"b","tenant":"t","scope":"pay read","exp":9999999999,"nbf":1.5,"act":{"sub":"c"},"email":"\\u00e9"}',
    b'4{"typ":"application/oauth-id-jag+jwt","kid":null,"crit":["b64"],"cty":[1]}',
    b'5{"aud":["https://mcp.example.com"],"exp":"17","iat":1e3,"jti":"\\ud83d\\ude00"}',
)
def authorization():
    """The first byte says what the rest is: a header, a form, or JSON for an assertion that is then signed."""

    async def ask(kind, rest):
        form, auth, headers = {"grant_type": "client_credentials"}, None, {"Content-Type": FORM}
        if kind == 0:
            assert (await http.post("/mcp", headers={"Authorization": rest})).status_code == 401
            return
        if kind == 1:
            headers["Authorization"] = rest
        elif kind == 2:
            auth = setting.ROBOT
        elif (fields := _json_object(rest)) is None:
            return
        elif kind == 5:
            claims = {"iss": "signer", "sub": "signer", "aud": setting.ISSUER, "exp": time.time() + 60} | fields
            form |= {"client_assertion_type": ASSERTION_TYPE, "client_assertion": sign(claims, key)}
        else:
            form, auth = {"grant_type": JWT_BEARER, "assertion": _assertion(provider, kind == 4, fields)}, CLIENT
        reply = await http.post(
            "/oauth/token", content=rest if kind == 2 else urlencode(form), auth=auth, headers=headers
        )
        assert reply.status_code in ((400, 401) if kind == 1 else (200, 400, 401)), reply.text
        if token := reply.json().get("access_token"):
            assert (await http.post("/mcp", headers=setting.bearer(token))).status_code == 415, "It is not let in"

    with tempfile.TemporaryDirectory() as folder, identity_provider() as provider, start_blocking_portal() as portal:
        (pem := Path(folder, "key.pem")).write_bytes(setting.public_pem(key := new_key()))
        clients = {"id": setting.ROBOT[0], "secret": setting.ROBOT[1]}, {"id": "signer", "public_key": pem}
        app = hosting(setting.enterprise(provider, signing_key=setting.KEY), setting.machines(*clients)).asgi()
        http = httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost")
        with portal.wrap_async_context_manager(app.lifespan()):
            yield lambda data: portal.call(ask, sum(data[:1]) % 6, data[1:])


def _json_object(data):
    with suppress(ValueError, RecursionError):
        return found if isinstance(found := json.loads(data), dict) else None
    return None


def _assertion(provider, is_header, fields):
    """The provider's usual one, with `fields` on top of its header or its claims."""
    parts = [json.loads(base64url_decode(part)) for part in provider.assertion(setting.RESOURCE).split(".")[:2]]
    parts[not is_header] |= fields
    signed = b".".join(base64url_encode(json.dumps(part).encode()) for part in parts)
    [key] = provider.keys.values()
    return b"%b.%b" % (signed, base64url_encode(get_algorithm_by_name("ES256").sign(signed, key)))
