"""Progress, log messages and subscriptions."""

import anyio
from mcp.server.mcpserver import Context
from mcp_types import EmptyResult, SetLevelRequestParams, SubscribeRequestParams, UnsubscribeRequestParams

PAUSE_SECONDS = 0.05


def register(server):
    @server.tool()
    async def test_tool_with_progress(ctx: Context):
        """Report progress three times."""
        for done in (0, 50, 100):
            await ctx.report_progress(done, 100)
            await anyio.sleep(PAUSE_SECONDS)
        return "Done"

    @server.tool()
    async def test_tool_with_logging(ctx: Context):
        """Log three messages."""
        for message in ("Tool execution started", "Tool processing data", "Tool execution completed"):
            await ctx.info(message)
            await anyio.sleep(PAUSE_SECONDS)
        return "Done"

    @server.tool()
    async def test_logging_tool(ctx: Context):
        """Log a message, which only a client that asked for logs may get."""
        await ctx.info("Running")
        return "Done"

    @server.tool()
    async def test_trigger_tool_change(ctx: Context):
        """Announce that the tools changed."""
        await ctx.notify_tools_changed()
        return "Announced"

    @server.tool()
    async def test_trigger_prompt_change(ctx: Context):
        """Announce that the prompts changed."""
        await ctx.notify_prompts_changed()
        return "Announced"

    @server.tool()
    async def test_reconnection(ctx: Context):
        """Close the response stream before answering, where the transport can resume it."""
        await ctx.close_sse_stream()
        await anyio.sleep(PAUSE_SECONDS)
        return "Done"

    @server.resource("test://watched-resource", mime_type="text/plain")
    async def watched():
        """A resource to subscribe to."""
        return "This never changes."

    # MCPServer has no public way to serve these methods of the older era.
    for method, params in (
        ("logging/setLevel", SetLevelRequestParams),
        ("resources/subscribe", SubscribeRequestParams),
        ("resources/unsubscribe", UnsubscribeRequestParams),
    ):
        server._lowlevel_server.add_request_handler(method, params, acknowledge)


async def acknowledge(ctx, params):
    return EmptyResult()
