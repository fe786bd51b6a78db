"""The company's own server. It keeps nothing in memory, so any replica can answer."""

from typing import Annotated

import anyio
from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.mcpserver import Elicit, Resolve
from pydantic import BaseModel, Field

from mcp_ext_core import principal
from mcp_ext_plugins.variants import active_variant

server = MCPServer("reports")
Month = Annotated[str, Field(pattern=r"^\d{4}-\d{2}$")]
SALES = {"north": {"Tea": 120, "Coffee": 340}, "south": {"Tea": 410, "Coffee": 95}}


class Report(BaseModel):
    text: str
    author: str
    scopes: list[str]
    variant: str


class Approval(BaseModel):
    approved: bool


@server.tool()
async def show_sales() -> dict[str, int]:
    """Show today's sales, by product."""
    return SALES[principal().tenant]


@server.tool()
async def build_report(month: Month) -> Report:
    """Build a month's report, once its figures have been exported."""
    caller = principal()
    export = anyio.Path("exports", f"{caller.tenant}-{month}.txt")
    while not await export.exists():  # noqa: ASYNC110
        await anyio.sleep(0.1)
    text = await export.read_text()
    return Report(text=text, author=caller.subject, scopes=get_access_token().scopes, variant=active_variant())


async def ask_for_approval(month: str) -> Elicit[Approval]:
    return Elicit(f"Publish the report for {month}?", Approval)


@server.tool()
async def publish_report(month: Month, approval: Annotated[Approval, Resolve(ask_for_approval)]) -> str:
    """Publish a month's report, if the user approves."""
    return f"Published {month}" if approval.approved else "Not published"
