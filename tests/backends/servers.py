"""One server of each kind, with the tool `own` and the resource `target://own`, and an extension that adds more."""

import mcp_types as types
from fastmcp import FastMCP
from mcp import MCPError
from mcp.server import MCPServer, ResourceProvider, Server
from mcp.server.extension import ResourceBinding, ToolBinding
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.resources import BinaryResource, TextResource

from mcp_ext_core import Extension


def mcpserver(**options):
    server = MCPServer("target", log_level=None, **options)
    server.tool(name="own")(lambda: "own")
    server.resource("target://own", name="own")(lambda: "own")
    return server


def fastmcp(**options):
    server = FastMCP("target", **options)
    server.tool(lambda: "own", name="own")
    server.resource("target://own", name="own")(lambda: "own")
    return server


def low_level(**options):
    async def list_tools(ctx, params):
        return types.ListToolsResult(tools=[types.Tool(name="own", input_schema={"type": "object"})])

    async def call_tool(ctx, params):
        return types.CallToolResult(content=[types.TextContent(type="text", text="own")], is_error=params.name != "own")

    async def list_resources(ctx, params):
        return types.ListResourcesResult(resources=[types.Resource(uri="target://own", name="own")])

    async def read_resource(ctx, params):
        if params.uri != "target://own":
            raise MCPError(types.INVALID_PARAMS, "Unknown resource")
        return types.ReadResourceResult(contents=[types.TextResourceContents(uri=params.uri, text="own")])

    handlers = {"on_list_resources": list_resources, "on_read_resource": read_resource}
    return Server("target", on_list_tools=list_tools, on_call_tool=call_tool, **handlers, **options)


class Adding(Extension, ResourceProvider):
    identifier = "com.example/adding"
    ran: list[str] = []  # noqa: RUF012

    def tools(self):
        async def double(number: int, ctx: Context) -> int:
            """Twice as much."""
            self.ran.append("double")
            await ctx.report_progress(1)
            return 2 * number

        async def refuse() -> str:
            raise MCPError(4003, "Refused", {"why": "policy"})

        async def ask(ctx: Context) -> str | types.InputRequiredResult:
            return ctx.request_state or types.InputRequiredResult(request_state="second round")

        return [ToolBinding(double, meta={"com.example/mark": 1}), ToolBinding(refuse), ToolBinding(ask)]

    def resources(self):
        text = TextResource(uri="added://text", name="text", text="Text", mime_type="text/markdown")
        return [ResourceBinding(text), ResourceBinding(BinaryResource(uri="added://data", name="data", data=b"\xff"))]

    async def list_resources(self, ctx):
        return [types.Resource(uri="provided://listed", name="listed", size=6)]

    async def read_resource(self, ctx, params):
        scheme, _, name = params.uri.partition("://")
        if scheme != "provided":
            return None
        self.ran.append(name)
        if name == "refused":
            raise MCPError(4003, "Refused", {"why": "policy"})
        if name == "asking" and not params.request_state:
            return types.InputRequiredResult(request_state="second round")
        uris = [f"{params.uri}/{part}" for part in "ab"] if name == "folder" else [params.uri]
        text = params.request_state or name
        return types.ReadResourceResult(contents=[types.TextResourceContents(uri=uri, text=text) for uri in uris])
