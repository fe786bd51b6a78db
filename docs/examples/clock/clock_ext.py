"""Written for the SDK alone, as in `MCPServer(extensions=[Clock()])`. It knows nothing of the host."""

from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from mcp.server.extension import Extension, ToolBinding
from mcp.server.mcpserver.exceptions import ToolError


class Clock(Extension):
    """Gives the model a tool that tells the date and time."""

    identifier = "com.example/clock"

    def __init__(self, zone: str = "UTC") -> None:
        self.zone = ZoneInfo(zone)

    def settings(self) -> dict[str, str]:
        return {"zone": self.zone.key}

    def tools(self) -> list[ToolBinding]:
        return [ToolBinding(self.current_time)]

    async def current_time(self, zone: str | None = None) -> str:
        """Tell the date and time, here or in an IANA time zone such as Asia/Tokyo."""
        try:
            return datetime.now(ZoneInfo(zone) if zone else self.zone).isoformat(timespec="seconds")
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ToolError("There is no such time zone. Give an IANA name, such as Asia/Tokyo.") from None
