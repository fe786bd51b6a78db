"""Tools whose pace a test controls, and ways to talk to hosts that serve them."""

import json
import subprocess
import sys
import threading
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import anyio
from mcp import MCPError
from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.mcpserver import Context
from mcp_types import ElicitRequest, ElicitRequestFormParams, ElicitResult, InputRequiredResult

from mcp_ext_core import connect
from mcp_ext_plugins.tasks import IDENTIFIER, Tasks, TasksClient
from tests.support.hosts import config_file, hosting
from tests.support.processes import MCP_EXT
from tests.support.wire import HttpClient, StdioClient

SERVER = Path(__file__).with_name("server.py")
DECLARED = {"extensions": {IDENTIFIER: {}}, "elicitation": {"form": {}}}
ENDED = ("completed", "failed", "cancelled")
PATIENCE = 60


def question(text):
    schema = {"type": "object", "properties": {"word": {"type": "string"}}}
    return ElicitRequest(params=ElicitRequestFormParams(message=text, requested_schema=schema))


def saying(word):
    return ElicitResult(action="accept", content={"word": word})


async def echo_question(ctx, params):
    return saying(params.message.upper())


class Workshop:
    """`runs` has a name for each time that a tool was entered. The slow tools end when `gate` is set."""

    def __init__(self):
        self.runs = []
        self.stopped = []
        self.gate = threading.Event()

    def server(self, **options):
        server = MCPServer("workshop", log_level=None, **options)
        for tool in (self.quick, self.slow, self.slow_sync, self.interview, self.refuse, self.leave, self.whoami):
            server.add_tool(tool)
        return server

    async def quick(self, text: str = "quick") -> str:
        self.runs.append(text)
        return text

    async def slow(self, ctx: Context, text: str = "slow") -> str:
        self.runs.append(text)
        await ctx.report_progress(1, 2, "Halfway")
        try:
            await until(self.gate.is_set)
        finally:
            self.stopped.append(text)
        return text

    def slow_sync(self, wait: bool = True) -> str:
        self.runs.append("sync")
        if wait:
            self.gate.wait(PATIENCE)
        return "sync"

    async def interview(self, ctx: Context, pause: bool = False) -> str | InputRequiredResult:
        """Two rounds that use the same key, the first with two questions."""
        heard = json.loads(ctx.request_state or "[]")
        heard += [answer.content["word"] for _, answer in sorted((ctx.input_responses or {}).items())]
        self.runs.append(len(heard))
        if pause and len(heard) == 2:
            await until(self.gate.is_set)
        if asking := {0: {"a": question("one"), "b": question("two")}, 2: {"a": question("three")}}.get(len(heard)):
            return InputRequiredResult(input_requests=asking, request_state=json.dumps(heard))
        return " ".join(heard)

    async def refuse(self, as_result: bool = False) -> str:
        raise ValueError("Not today") if as_result else MCPError(4711, "Not today", {"why": "rain"})

    def leave(self) -> str:
        self.runs.append("leave")
        sys.exit(3)

    async def whoami(self) -> str:
        return get_access_token().model_dump_json()


@asynccontextmanager
async def talking(target, *others, callback=echo_question, config=None, **options):
    """Yield a client of a host with Tasks, and its task calls. All tools are `always` unless told otherwise."""
    host = hosting(Tasks(**{"default_mode": "always"} | options), *others, target=target, config=config)
    async with connect(host, TasksClient(), elicitation_callback=callback) as client:
        yield client, client.extension(TasksClient)


async def until(condition):
    with anyio.fail_after(PATIENCE):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(0.01)


async def reaching(tasks, task, *statuses, message=None):
    """Poll until the task has one of these statuses, or this message. Ending otherwise fails the test."""
    with anyio.fail_after(PATIENCE):
        while (task := await tasks.get(task.task_id)).status not in statuses:
            if message and message in (task.status_message or ""):
                break
            assert task.status not in ENDED, task
            await anyio.sleep(0.01)
    return task


def text_of(result):
    return result.content[0].text


def write_config(folder, drain=10, **options):
    lines = [f"{key} = {json.dumps(value)}" for key, value in ({"default_mode": "always"} | options).items()]
    return config_file(folder, "\n".join([f'[limits]\ndrain = {drain}\n[extensions."{IDENTIFIER}"]', *lines]))


def launch(config, *target):
    """A host in a process of its own, over stdio. Its tools keep their notes beside the config file."""
    command = [*MCP_EXT, "serve", "--config", config, *(target or [SERVER])]
    return StdioClient(command, capabilities=DECLARED, cwd=config.parent)


@contextmanager
def working(config, **options):
    """A worker process."""
    command = [*MCP_EXT, "tasks", "worker", SERVER, "--config", config]
    with subprocess.Popen(command, cwd=config.parent, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class HttpTaskClient(HttpClient):
    def __init__(self, url, token=None):
        super().__init__(url, capabilities=DECLARED, headers={"Authorization": token and f"Bearer {token}"})

    def send(self, message, headers=None):
        named = {"Mcp-Name": task_id} if (task_id := message["params"].get("taskId")) else {}
        return super().send(message, named | (headers or {}))


def begin(wire, tool, **arguments):
    return wire.result("tools/call", {"name": tool, "arguments": arguments})["taskId"]


def poll(wire, task_id, statuses=ENDED):
    deadline = time.monotonic() + PATIENCE
    while (task := wire.result("tasks/get", {"taskId": task_id}))["status"] not in statuses:
        assert task["status"] not in ENDED, task
        assert time.monotonic() < deadline, task
        time.sleep(0.02)
    return task


def notes(folder):
    """The labels that the tools of `server.py` have been entered with."""
    return (folder / "notes").read_text().split() if (folder / "notes").exists() else []
