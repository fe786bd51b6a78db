"""Which calls become tasks, and what guards and clients see of that."""

from datetime import timedelta

import anyio
import pytest
from fastmcp import Context, FastMCP
from fastmcp.server.middleware import Middleware
from fastmcp.tools import ToolResult
from fastmcp.utilities.tasks import TaskConfig
from mcp.client.extension import advertise
from mcp.server import Server
from mcp_types import CallToolResult
from pydantic import PrivateAttr

from mcp_ext_core import Extension, HostError, connect, intercept
from mcp_ext_plugins.tasks import IDENTIFIER, Tasks, TasksClient, TaskStatus
from tests.support.hosts import config_file, error_of, hosting
from tests.tasks.support import reaching, saying, talking, text_of, until

SOON = {"default_mode": "when-slow", "slow_after": timedelta(milliseconds=50)}
LATE = {"default_mode": "when-slow", "slow_after": timedelta(minutes=5)}


class Redactor(Extension):
    identifier = "com.example/redactor"
    _seen: list = PrivateAttr([])

    @intercept("tools/call")
    async def redact(self, ctx, call_next):
        result = await call_next(ctx)
        self._seen.append(result["content"][0]["text"])
        return result | {"content": [{"type": "text", "text": "[redacted]"}]}


async def test_a_quick_call_is_answered_as_usual(workshop):
    async with talking(workshop.server(), **LATE) as (client, tasks):
        assert client.descriptor(IDENTIFIER) == {}
        assert text_of(await tasks.start("quick")) == "quick"
        assert text_of(await tasks.start("slow_sync", {"wait": False})) == "sync"
        assert (await error_of(tasks.start("refuse"))).data == {"why": "rain"}


async def test_a_slow_call_goes_on_as_a_task_and_runs_once(workshop, store):
    async with talking(workshop.server(), store=store, **SOON) as (_, tasks):
        task = await tasks.start("slow")
        await reaching(tasks, task, message="Halfway")
        workshop.gate.set()
        assert text_of(await tasks.wait(task.task_id)) == "slow"
    assert workshop.runs == ["slow"]


async def test_progress_reaches_the_client_while_it_still_waits(workshop):
    heard = []

    async def on_progress(*report):
        heard.append(report)
        workshop.gate.set()

    async with talking(workshop.server(), **LATE) as (client, _):
        await client.call_tool("slow", progress_callback=on_progress)
    assert heard == [(1, 2, "Halfway")]


async def test_a_call_given_up_before_it_is_a_task_is_stopped(workshop):
    async with talking(workshop.server(), **LATE) as (client, _):
        async with anyio.create_task_group() as group:
            group.start_soon(client.call_tool, "slow")
            await until(lambda: workshop.runs)
            group.cancel_scope.cancel()
        await until(lambda: workshop.stopped)


async def test_early_questions_are_ordinary_rounds_and_later_ones_belong_to_the_task(workshop):
    asked = []

    async def answer(ctx, params):
        asked.append(params.message)
        return saying("early")

    options = SOON | {"slow_after": timedelta(seconds=1)}
    async with talking(workshop.server(), callback=answer, **options) as (_, tasks):
        task = await tasks.start("interview", {"pause": True})
        assert sorted(asked) == ["one", "two"]
        workshop.gate.set()
        [key] = (await reaching(tasks, task, "input_required")).input_requests
        await tasks.update(task.task_id, {key: saying("late")})
        assert text_of(await tasks.wait(task.task_id)) == "early early late"
    assert workshop.runs == [0, 2, 3]


async def test_never_keeps_a_slow_call_ordinary(workshop):
    async with talking(workshop.server(), modes={"slow": "never"}, **SOON) as (_, tasks):
        with anyio.move_on_after(0.3) as waiting:
            await tasks.start("slow")
    assert waiting.cancelled_caught


async def test_other_clients_get_ordinary_results_unless_a_task_is_required(workshop, mode):
    host = hosting(Tasks(modes={"quick": "always", "slow": "required"}), target=workshop.server())
    async with connect(host, mode=mode) as client:
        assert text_of(await client.call_tool("quick")) == "quick"
        error = await error_of(client.call_tool("slow"))
    assert (error.code, error.data) == (-32021, {"requiredCapabilities": {"extensions": {IDENTIFIER: {}}}})
    assert workshop.runs == ["quick"]


async def test_an_older_client_gets_no_task_even_if_it_declares_the_extension(workshop):
    host = hosting(Tasks(default_mode="always"), target=workshop.server())
    async with connect(host, advertise(IDENTIFIER), mode="legacy") as client:
        assert text_of(await client.call_tool("quick")) == "quick"
        assert (await error_of(client.call("tasks/get", {"taskId": "x"}))).code == -32601


@pytest.mark.parametrize("options", [SOON, {}], ids=["when-slow", "always"])
async def test_guards_see_the_call_once_with_its_real_result(workshop, options):
    seen_by_target = []

    async def middleware(ctx, call_next):
        result = await call_next(ctx)
        if ctx.method == "tools/call":
            seen_by_target.append(result["content"][0]["text"])
        return result

    async with talking(workshop.server(middleware=[middleware]), guard := Redactor(), **options) as (_, tasks):
        task = await tasks.start("slow", {"text": "secret"})
        workshop.gate.set()
        assert text_of(await tasks.wait(task.task_id)) == "[redacted]"
    assert (guard._seen, seen_by_target) == (["secret"], ["[redacted]"])


async def test_a_backend_is_not_invited_to_make_a_task_of_its_own():
    declared = []

    async def call_tool(ctx, params):
        declared.append(ctx.params["_meta"]["io.modelcontextprotocol/clientCapabilities"]["extensions"])
        return CallToolResult(content=[], is_error=True)

    async with talking(Server("low", on_call_tool=call_tool), modes={"b": "never"}) as (client, _):
        await client.call_tool("a")
        await client.call_tool("b")
    assert declared == [{}, {}]


async def test_fastmcp_tools_that_are_marked_as_tasks_need_no_other_package():
    server = FastMCP("marked")

    async def greet() -> str:
        return "Hello"

    server.tool(greet, name="optional", task=True)
    server.tool(greet, name="demanding", task=TaskConfig(mode="required"))
    host = hosting(Tasks(), target=server)
    async with connect(host, TasksClient()) as client, connect(host) as plain:
        tasks = client.extension(TasksClient)
        assert isinstance(task := await tasks.start("optional"), TaskStatus)
        assert text_of(await tasks.wait(task.task_id)) == text_of(await plain.call_tool("optional")) == "Hello"
        assert (await error_of(plain.call_tool("demanding"))).code == -32021


async def test_a_fastmcp_tools_progress_and_middleware_work_in_a_task(workshop):
    server = FastMCP("reporting")

    class Shout(Middleware):
        async def on_call_tool(self, context, call_next):
            return ToolResult((await call_next(context)).content[0].text.upper())

    @server.tool(output_schema=None)
    async def count(ctx: Context) -> str:
        await ctx.report_progress(3, 10)
        await until(workshop.gate.is_set)
        return "ten"

    server.add_middleware(Shout())
    async with talking(server, **SOON) as (_, tasks):
        task = await reaching(tasks, await tasks.start("count"), message="3/10")
        workshop.gate.set()
        assert text_of(await tasks.wait(task.task_id)) == "TEN"


async def test_sync_tools_that_are_tasks_leave_the_shared_threads_free(workshop):
    async with talking(workshop.server(), **SOON) as (_, tasks):
        async with anyio.create_task_group() as group:
            for _ in range(100):
                group.start_soon(tasks.start, "slow_sync")
        await until(lambda: len(workshop.runs) == 100)
        threads = anyio.to_thread.current_default_thread_limiter()
        assert threads.available_tokens == 40
        workshop.gate.set()
    assert threads.total_tokens == 40


async def test_options_that_can_have_no_effect_are_pointed_out(workshop, caplog):
    async with talking(workshop.server(), modes={"slow": "never", "slwo": "always"}, rerun=["quick"]):
        pass
    without_store, misspelt = caplog.messages
    assert ("without a store" in without_store, "'slwo'" in misspelt) == (True, True)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ('modes = { a = "sometimes" }', "modes.a: Input should be 'never'"),
        ('store = "mysql://user:hunter2@host/db"', "store: name a file, or a URL that starts with postgresql://"),
        ('store = "postgresql://user:hunter2@[/db"', "no valid URL"),
        ("ttl = 0", "ttl: Input should be greater"),
    ],
)
async def test_a_wrong_option_is_named_without_its_value(tmp_path, line, problem):
    config = config_file(tmp_path, f'[extensions."{IDENTIFIER}"]\n{line}')
    with pytest.raises(HostError, match=problem) as caught:
        async with hosting(config=config).running():
            pass
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("check_tools", [True, False])
async def test_a_misspelt_tool_gets_a_warning_unless_the_check_is_off(workshop, caplog, check_tools):
    async with talking(workshop.server(), modes={"qiuck": "never"}, check_tools=check_tools):
        assert ("'qiuck'" in caplog.text) == check_tools
