"""A variant for each product area, ranked by what the client says that it does: `python areas.py PORT`."""

import sys

from mcp.server import MCPServer

from mcp_ext_core import Host
from mcp_ext_plugins.variants import Variant, VariantHints, Variants, rank_by_hints

server = MCPServer("forge")


@server.tool()
async def issues_list() -> list[str]:
    return ["The logo is upside down"]


@server.tool()
async def reviews_list() -> list[str]:
    return ["Turn the logo over"]


@server.tool()
async def builds_list() -> list[str]:
    return ["main: passed"]


def mentioned_first(hints: VariantHints, variants: list[Variant]) -> list[Variant]:
    prose = (hints.description or "").lower()
    return sorted(rank_by_hints(hints, variants), key=lambda variant: variant.id not in prose)


areas = [
    Variant(
        id=area, description=f"Tools for {area}, and no others.", hints={"com.example/area": area}, tools=[f"{area}_*"]
    )
    for area in ("issues", "reviews", "builds")
]

if __name__ == "__main__":
    host = Host(server)
    host.install(Variants(variants=areas, rank=mentioned_first, max_variants=2))
    host.run(http=sys.argv[1])
