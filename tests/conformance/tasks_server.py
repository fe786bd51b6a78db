"""What the conformance suite's `tasks-*` scenarios ask of a server: plain tools, which know nothing of tasks."""

import anyio
from mcp import MCPError
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp_types import INTERNAL_ERROR, ElicitRequest, ElicitRequestFormParams, InputRequiredResult

server = MCPServer("conformance", version="1.0.0", log_level="ERROR")


def asking(**kinds):
    def question(name):
        schema = {"type": "object", "properties": {name: {"type": kinds[name]}}}
        return ElicitRequest(params=ElicitRequestFormParams(message=f"{name}?", requested_schema=schema))

    return InputRequiredResult(input_requests={name: question(name) for name in kinds})


@server.tool()
async def greet(name: str) -> str:
    return f"Hello, {name}!"


@server.tool()
async def slow_compute(seconds: float = 0, label: str = "") -> str:
    await anyio.sleep(seconds)
    return f"Computed {label}"


@server.tool()
async def failing_job() -> str:
    await anyio.sleep(1)
    raise ValueError("The job failed")


@server.tool()
async def protocol_error_job() -> str:
    raise MCPError(INTERNAL_ERROR, "The job broke")


@server.tool()
async def confirm_delete(ctx: Context, filename: str = "") -> str | InputRequiredResult:
    return f"{filename}: {ctx.input_responses['confirm'].action}" if ctx.input_responses else asking(confirm="boolean")


@server.tool()
async def multi_input(ctx: Context) -> str | InputRequiredResult:
    return ", ".join(ctx.input_responses) if ctx.input_responses else asking(name="string", confirm="boolean")


@server.tool()
async def test_tool_with_task(ctx: Context) -> str | InputRequiredResult:
    if not ctx.input_responses:
        return asking(user_name="string")
    await anyio.sleep(3)
    return f"Hello, {ctx.input_responses['user_name'].content}"
