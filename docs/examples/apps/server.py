"""An ordinary server, which knows nothing of views."""

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

server = MCPServer("releases")
done = {
    "Freeze the branch": True,
    "Run the full test suite": True,
    "Write the release notes": False,
    "Publish the packages": False,
    "Announce the release": False,
}


class Checklist(BaseModel):
    title: str
    steps: dict[str, bool]


@server.tool()
def show_checklist() -> Checklist:
    """Show which steps of the next release are done."""
    return Checklist(title="Release 2.4", steps=done)


@server.tool()
def tick(step: str, is_done: bool) -> Checklist:
    """Mark a step as done, or as still to do."""
    if step not in done:
        raise ToolError(f"There is no step {step!r}")
    done[step] = is_done
    return show_checklist()
