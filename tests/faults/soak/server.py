"""The tools of `upstream.py`, as an SDK server. The variable LEDGER names its ledger."""

import asyncio
import os
from pathlib import Path

from mcp import MCPError
from mcp.server import Server
from mcp_types import CallToolResult, InputRequiredResult, ListToolsResult, TextContent, Tool

from mcp_ext_core import principal
from mcp_ext_plugins.variants import active_variant
from tests.faults.soak.judge import PATIENCE, URL
from tests.faults.upstream import MODERN, TOOLS, padded, question_about

ledger = Path(os.environ["LEDGER"]).open("a", buffering=1, encoding="utf-8")  # noqa: SIM115


def note(event, tag):
    ledger.write(f"{event} {tag} {active_variant() or URL}/{(caller := principal()) and caller.subject}\n")


async def list_tools(ctx, params):
    return ListToolsResult(tools=[Tool(name=name, input_schema={"type": "object"}) for name in TOOLS])


async def call_tool(ctx, params):
    arguments, asked = params.arguments, int(params.request_state or 0)
    tag, answers = arguments["tag"], [*(params.input_responses or {}).values()]
    if not asked:
        note(params.name, tag)
        for step in range(arguments.get("progress", 0)):
            await ctx.session.report_progress(step, message=padded(arguments))
    if ctx.protocol_version != MODERN:
        form = tag, question_about(tag)["params"]["requestedSchema"], ctx.request_id
        answers = [await ctx.session.elicit_form(*form) for _ in range(arguments.get("asks", 0))]
    if any(answer.content != {"word": tag} for answer in answers):
        return CallToolResult(content=[TextContent(text=f"Heard {answers}")], is_error=True)
    if ctx.protocol_version == MODERN and asked < arguments.get("asks", 0):
        return InputRequiredResult(input_requests={"word": question_about(tag)}, request_state=str(asked + 1))
    if "seconds" in arguments:
        await asyncio.sleep(arguments["seconds"])
    if arguments.get("holds"):
        await asyncio.sleep(PATIENCE / 2)  # Within the hosts' `drain`.
        note("uncancelled", tag)
    if arguments.get("fails"):
        raise MCPError(4711, tag)
    return CallToolResult(content=[TextContent(text=padded(arguments))])


server = Server("soak", on_list_tools=list_tools, on_call_tool=call_tool)
