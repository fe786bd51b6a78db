"""A second Python server, which lists its resources a page at a time."""

import mcp_types as types
from mcp import MCPError
from mcp.server import Server

YEARS = {f"archive://{year}": f"The report for {year}" for year in range(2015, 2025)}
PAGE = 4


async def list_resources(ctx, params):
    later = [uri for uri in YEARS if uri > (params.cursor or "")]
    resources = [types.Resource(uri=uri, name=YEARS[uri]) for uri in later[:PAGE]]
    return types.ListResourcesResult(resources=resources, next_cursor=later[PAGE - 1] if later[PAGE:] else None)


async def read_resource(ctx, params):
    if params.uri not in YEARS:
        raise MCPError(types.INVALID_PARAMS, f"Unknown resource: {params.uri}", {"uri": params.uri})
    return types.ReadResourceResult(contents=[types.TextResourceContents(uri=params.uri, text=YEARS[params.uri])])


server = Server("archive", on_list_resources=list_resources, on_read_resource=read_resource)
