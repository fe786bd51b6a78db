"""An extension and a target that misbehave on request. Requests are held until released, so no test needs a clock."""

import asyncio
import os
import subprocess
import sys
import threading
from contextlib import asynccontextmanager

import anyio
from mcp import MCPError
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp_types import CallToolResult, TextContent

from mcp_ext_core import Extension, method, notification, notify

FAULTS = ("error", "exit", "interrupt", "cancelled", "invalid", "object", "surrogate", "list", "cycle", "error data")


class Probe(Extension):
    identifier = "com.example/probe"

    @asynccontextmanager
    async def extension_lifespan(self):
        try:
            yield {"released": set(), "events": []}
        finally:
            print("The probe has closed", file=sys.stderr)

    @method("echo")
    async def echo(self, value=None):
        return {"value": value}

    @method("named", name_param="name")
    async def named(self, name: str):
        return {"name": name}

    @method("hold")
    async def hold(self, ctx, key: str):
        state = ctx.extension_state(self)
        try:
            await notify(ctx, "holding", {"key": key})
            while key not in state["released"]:  # noqa: ASYNC110
                await asyncio.sleep(0.002)
        except asyncio.CancelledError:
            state["events"].append(f"cancelled {key}")
            raise
        state["events"].append(f"finished {key}")

    @notification("release")
    async def release(self, ctx, key: str):
        ctx.extension_state(self)["released"].add(key)

    @method("events")
    async def events(self, ctx):
        return {"events": ctx.extension_state(self)["events"]}

    @method("nap")
    async def nap(self, ctx):
        await notify(ctx, "napping")
        await asyncio.sleep(0.2)
        return {"rested": True}

    @method("stick")
    async def stick(self, ctx):
        await notify(ctx, "sticking")
        await asyncio.to_thread(threading.Event().wait)

    @method("ask")
    async def ask(self, ctx, what: str):
        if what == "elicitation":
            return await ctx.session.elicit_form("Name?", {"type": "object", "properties": {}}, ctx.request_id)
        return await ctx.session.create_message([], max_tokens=1, related_request_id=ctx.request_id)

    @method("broadcast")
    async def broadcast(self, ctx):
        await ctx.session.send_tool_list_changed()

    @method("modules")
    async def modules(self):
        return {"modules": sorted({name.partition(".")[0] for name in sys.modules})}

    @method("print")
    def print_(self):
        print("noise from print")
        os.write(1, b"noise from the descriptor\n")
        subprocess.run([sys.executable, "-Ic", "import sys; print('noise from a child', sys.stdin.read())"], check=True)

    @method("fault")
    async def fault(self, kind: str):
        errors = {
            "error": RuntimeError("secret"),
            "exit": SystemExit("secret"),
            "interrupt": KeyboardInterrupt("secret"),
            "cancelled": asyncio.CancelledError("secret"),
            "error data": MCPError(1, "secret", object()),
        }
        if kind in errors:
            raise errors[kind]
        if kind == "invalid":
            TextContent(type="secret")
        cycle = {}
        cycle["secret"] = cycle
        return {"object": {"secret": object()}, "surrogate": {"secret": "\ud800"}, "list": [], "cycle": cycle}[kind]

    @method("nan")
    async def nan(self):
        return {"value": float("nan")}


class Exiting(Extension):
    identifier = "com.example/exiting"

    @asynccontextmanager
    async def extension_lifespan(self):
        async def work():
            await leave.wait()
            sys.exit(3)

        leave = asyncio.Event()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(work)
            yield leave
            tasks.cancel_scope.cancel()

    @method("exit")
    async def exit(self, ctx):
        ctx.extension_state(self).set()


def make_target():
    server = MCPServer("target", log_level=None)

    @server.tool()
    async def count(ctx: Context) -> str:
        for step in (1, 2):
            await ctx.report_progress(step, 2)
        return "done"

    @server.tool()
    def stuck(ctx: Context) -> None:
        anyio.from_thread.run(ctx.report_progress, 0)
        threading.Event().wait()

    @server.tool()
    def exits() -> None:
        sys.exit("secret")

    @server.tool()
    async def exits_async() -> None:
        sys.exit("secret")

    @server.tool()
    async def surrogate() -> CallToolResult:
        return CallToolResult(content=[], structured_content={"text": "\ud800"})

    @server.tool()
    async def opaque() -> CallToolResult:
        return CallToolResult(content=[], structured_content={"handle": object()})

    return server
