"""The extensions in docs/examples, built and installed, in front of a Python server and of server-filesystem."""

import json
import stat
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from types import SimpleNamespace

import anyio
import pytest
from mcp import MCPError
from mcp.server import MCPServer, Server
from mcp.server.auth.middleware.auth_context import auth_context_var
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken

from mcp_ext_core import Extension, Host, HostError, connect, intercept
from tests.support.environments import run
from tests.support.hosts import calculator, config_file, error_of
from tests.support.node import server_filesystem
from tests.support.processes import MCP_EXT

pytestmark = pytest.mark.usefixtures("examples")

AUDIT = """
[extensions."com.example/audit"]
path = "logs/audit.jsonl"
redact = ["iban"]
"""
POLICY = """
[extensions."com.example/policy"]
allow = ["read_text_*", "current_time"]
limits = { "read_*" = 2 }
window = "1h"
"""
CONFIG = AUDIT + POLICY


def python_filesystem(folder):
    server = MCPServer("files", log_level=None)
    server.add_tool(lambda path: (folder / path).read_text(), name="read_text_file")
    server.add_tool(lambda path, content: (folder / path).write_text(content), name="write_file")
    return server


def records(folder):
    return [json.loads(line) for line in (folder / "logs" / "audit.jsonl").read_text().splitlines()]


@pytest.fixture
def audited(mcp_connect, tmp_path):
    config = config_file(tmp_path, AUDIT)
    return lambda target: mcp_connect(target=target, config=config)


@contextmanager
def signed_in(subject):
    token = AccessToken(token="hunter2", client_id="desktop", scopes=[], subject=subject)
    previous = auth_context_var.set(AuthenticatedUser(token))
    yield
    auth_context_var.reset(previous)


@pytest.mark.parametrize("server", [python_filesystem, server_filesystem])
async def test_all_three_together(server, mode, tmp_path):
    (note := tmp_path / "note.txt").write_text("milk")
    async with connect(Host(server(tmp_path), config=config_file(tmp_path, CONFIG)), mode=mode) as client:
        assert {tool.name for tool in (await client.list_tools()).tools} == {"read_text_file", "current_time"}
        time = (await client.call_tool("current_time", {"zone": "Asia/Tokyo"})).content[0].text
        assert datetime.fromisoformat(time).utcoffset() == timedelta(hours=9)
        assert (await client.call_tool("read_text_file", {"path": str(note)})).content[0].text == "milk"
        assert (await client.call_tool("read_text_file", {"path": str(tmp_path / "absent")})).is_error
        assert (await error_of(client.call_tool("read_text_file", {"path": str(note)}))).code == 429
        write = {"path": str(note), "content": "PASSWORD=hunter2"}
        assert (await error_of(client.call_tool("write_file", write))).code == 403
    assert note.read_text() == "milk"
    requests, endings = records(tmp_path)[::2], records(tmp_path)[1::2]
    assert [(it["name"], end["event"], end.get("code")) for it, end in zip(requests, endings, strict=True)] == [
        ("current_time", "ok", None),
        ("read_text_file", "ok", None),
        ("read_text_file", "failed", None),
        ("read_text_file", "error", 429),
        ("write_file", "error", 403),
    ]
    assert [it["call"] for it in requests] == [it["call"] for it in endings]
    assert requests[-1]["arguments"]["content"] == "[redacted]"
    assert stat.S_IMODE((tmp_path / "logs" / "audit.jsonl").stat().st_mode) == 0o600


def test_they_pass_check(examples):
    reports = json.loads(run(*MCP_EXT, "check", "--json", env={"PYTHONPATH": examples}))
    assert [it["distribution"] for it in reports if not it["metadata_only"]] == ["audit-ext", "clock-ext", "policy-ext"]


async def test_secrets_stay_out_of_the_audit_log_and_text_stays_on_its_line(audited, tmp_path):
    secrets = {
        "apiKey": "hunter2",
        "nested": [{"client_secret": {"any": "hunter2"}}],
        "headers": [{"name": "Authorization", "value": "hunter2"}],
        "argv": ["psql", "--password", "hunter2"],
        "url": "postgresql://ada:hunter2@db/shop",
        "query": "https://example.com/?access_token=hunter2",
        "note": "send Bearer hunter2hunter2",
        "IBAN": "hunter2",
        "authHeader": "hunter2",
        "ssh_key": "hunter2",
        "refresh_tokens": ["hunter2"],
        "pairs": [["Cookie", "hunter2"], {"Name": "DB_PASSWORD", "NewValue": "hunter2"}],
        "body": '{"api_key": "hunter2"}',
        "signed": "https://example.com/?sig=hunter2",
        "commands": ["curl -u ada:hunter2 example.com", "psql shop --db-password hunter2"],
        "long": "hunter2" * 200,
    }
    plain = {"max_tokens": 5, "author": "Ada", "text": 'two\nlines {"event": "ok"}', "paths": ["a", "b"]}
    plain |= {"files": ["/etc/passwd", "src/auth/tokenizer.py", "b"], "topic": "basic arithmetic"}
    async with audited(calculator()) as client:
        await client.call_tool("add", {"a": 1, "b": 2, **secrets, **plain})
        await error_of(client.read_resource("https://ada:hunter2@example.com/"))
    call, _, read, _ = records(tmp_path)
    assert "hunter2" not in str(call) + str(read)
    assert call["arguments"].items() >= plain.items()
    assert call["arguments"]["commands"][1] == "psql shop [redacted]"


async def test_a_denial_is_recorded_whoever_denies(mcp_connect, tmp_path):
    async def deny_reads(ctx, call_next):
        if ctx.method == "resources/read":
            raise MCPError(401, "Denied by the target")
        return await call_next(ctx)

    class Earlier(Extension):
        identifier = "com.acme/policy"

        @intercept("tools/call")
        async def deny(self, ctx, call_next):
            raise MCPError(403, "Denied by the outermost guard")

    (target := Server("guarded")).middleware.append(deny_reads)
    config = config_file(tmp_path, f'order = ["com.acme/policy"]\n{AUDIT}')
    async with mcp_connect(Earlier(), target=target, config=config) as client:
        await error_of(client.call_tool("add"))
        await error_of(client.read_resource("note://1"))
    assert [it["code"] for it in records(tmp_path)[1::2]] == [403, 401]


@pytest.mark.parametrize("mcp_era", ["2026"])
async def test_a_task_is_recorded_once_with_its_real_ending(mcp_connect, tmp_path):
    config = config_file(tmp_path, AUDIT + '[extensions."io.modelcontextprotocol/tasks"]\nmodes = { add = "required" }')
    async with mcp_connect(target=calculator(), config=config) as client:
        assert (await client.call_tool("add", {"a": "one"})).is_error
    assert [it["event"] for it in records(tmp_path)] == ["request", "failed"]


async def test_a_call_that_cannot_be_recorded_does_not_run(audited, tmp_path):
    async with audited(python_filesystem(tmp_path)) as client:
        (log := tmp_path / "logs" / "audit.jsonl").unlink()
        log.mkdir()
        await error_of(client.call_tool("write_file", {"path": "note.txt", "content": "milk"}))
    assert not (tmp_path / "note.txt").exists()


async def test_no_host_starts_without_its_audit_log(tmp_path):
    (tmp_path / "logs").touch()
    with pytest.raises(HostError, match=r"com\.example/audit .* is critical"):
        async with connect(Host(config=config_file(tmp_path, CONFIG))):
            pass


async def test_the_policy_allows_nothing_by_default(mcp_connect):
    async with mcp_connect("com.example/policy", target=calculator()) as client:
        assert (await client.list_tools()).tools == []
        assert "`allow`" in (await error_of(client.call_tool("add", {"a": 1, "b": 2}))).message


async def test_each_caller_has_a_limit_of_its_own_which_the_window_renews(mcp_connect, monkeypatch):
    import policy_ext

    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(policy_ext, "time", clock)
    policy = policy_ext.Policy(allow=["*"], limits={"*": 3})

    async def calls_let_through(subject):
        outcomes = []

        async def call(client):
            with suppress(MCPError):
                outcomes.append(await client.call_tool("add", {"a": 1, "b": 2}))

        with signed_in(subject):
            async with mcp_connect(policy, target=calculator()) as client, anyio.create_task_group() as group:
                for _ in range(5):
                    group.start_soon(call, client)
        return len(outcomes)

    assert [await calls_let_through(subject) for subject in ("ada", "bob", "ada")] == [3, 3, 0]
    clock.monotonic = lambda: 60
    assert await calls_let_through("ada") == 3


async def test_the_clock_is_a_plain_sdk_extension(examples):
    from clock_ext import Clock

    assert "mcp_ext" not in (examples / "clock_ext.py").read_text()
    async with connect(MCPServer("bare", log_level=None, extensions=[Clock("Asia/Tokyo")])) as client:
        assert (await client.call_tool("current_time")).content[0].text.endswith("+09:00")
        assert "no such time zone" in (await client.call_tool("current_time", {"zone": "Mars/Olympus"})).content[0].text
