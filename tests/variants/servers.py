"""Servers to put behind variants. `python servers.py NAME` serves one over stdio."""

import sys

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ResourceUpdated, ToolsListChanged

META_KEY = "io.modelcontextprotocol/server-variant"
SHARED = "shop://shared"
LEVELS = ["debug", "info", "warning", "error"]
TOOLS = ["who", "log", "progress", "ask", "touch", "remove", "change"]


class Shop:
    """A low-level server with every feature. As many do, it keeps one log level for all its clients."""

    def __init__(self, name, ttl_ms=60_000, cache_scope="public"):
        self.name = name
        self.caching = {"ttl_ms": ttl_ms, "cache_scope": cache_scope}
        self.listings = 0
        self.uris = {f"shop://{name}", SHARED}
        self.level = "warning"
        self.calls = []
        self.sessions = []
        self.subscribed = set()
        self.bus = InMemorySubscriptionBus()
        self.server = Server(
            name,
            on_list_tools=self.list_tools,
            on_call_tool=self.call_tool,
            on_list_resources=self.list_resources,
            on_read_resource=self.read_resource,
            on_subscribe_resource=self.subscribe,
            on_unsubscribe_resource=self.unsubscribe,
            on_subscriptions_listen=ListenHandler(self.bus),
        )
        self.server.add_request_handler("logging/setLevel", types.SetLevelRequestParams, self.set_level)
        self.server.add_notification_handler("notifications/initialized", types.NotificationParams, self.greet)

    async def greet(self, ctx, params):
        self.sessions.append(ctx.session)

    async def set_level(self, ctx, params):
        self.level = params.level
        return {}

    async def list_tools(self, ctx, params):
        self.listings += 1
        names, cursor = (TOOLS[4:], None) if params.cursor == "page.2" else (TOOLS[:4], "page.2")
        tools = [types.Tool(name=name, description=self.name, input_schema={"type": "object"}) for name in names]
        return types.ListToolsResult(tools=tools, next_cursor=cursor, **self.caching)

    async def list_resources(self, ctx, params):
        return types.ListResourcesResult(resources=[types.Resource(uri=uri, name=uri) for uri in sorted(self.uris)])

    async def read_resource(self, ctx, params):
        if params.uri not in self.uris and params.uri != "shop://unlisted":
            raise MCPError(types.INVALID_PARAMS, "No such resource", {"uri": params.uri})
        contents = [types.TextResourceContents(uri=params.uri, text=self.name)]
        return types.ReadResourceResult(contents=contents, **self.caching)

    async def subscribe(self, ctx, params):
        self.subscribed.add(params.uri)
        return {}

    async def unsubscribe(self, ctx, params):
        await self.read_resource(ctx, params)
        self.subscribed.discard(params.uri)
        return {}

    async def touch(self, uri):
        await self.bus.publish(ResourceUpdated(uri))
        for session in self.sessions:
            await session.send_resource_updated(uri)

    async def change(self):
        await self.bus.publish(ToolsListChanged())
        for session in self.sessions:
            await session.send_tool_list_changed()

    async def call_tool(self, ctx, params):
        self.calls.append(params.name)
        text, argument = self.name, (params.arguments or {}).get("with")
        match params.name:
            case "who":
                text += " (told its variant)" * (argument == "meta" and META_KEY in (ctx.meta or {}))
            case "log":
                for level in LEVELS[LEVELS.index(self.level) :]:
                    message = types.LoggingMessageNotificationParams(level=level, data=argument)
                    await ctx.session.send_notification(
                        types.LoggingMessageNotification(params=message), ctx.request_id
                    )
            case "progress":
                await anyio.sleep(0.01)
                await ctx.session.report_progress(1, message=f"{self.name} {argument}")
            case "ask" if ctx.protocol_version < "2026":
                answer = await ctx.session.elicit(argument, {"type": "object", "properties": {}}, ctx.request_id)
                text += f" {answer.content['said']}"
            case "ask" if params.input_responses is None:
                question = {"message": argument, "requestedSchema": {"type": "object", "properties": {}}}
                asked = {"q": {"method": "elicitation/create", "params": question}}
                state = None if argument == "stateless" else "round.1"
                return types.InputRequiredResult.model_validate({"inputRequests": asked, "requestState": state})
            case "ask":
                assert params.request_state == (None if argument == "stateless" else "round.1")
                text += f" {params.input_responses['q'].content['said']}"
            case "touch":
                await self.touch(argument)
            case "remove":
                self.uris.remove(argument)
            case "change":
                await self.change()
            case _:
                raise MCPError(types.INVALID_PARAMS, f"Unknown tool: {params.name}")
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)])


async def main(name):
    server = Shop(name).server
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main, sys.argv[1])
