import mcp
import pytest

from tests.support.hosts import calculator, hosting, listening


@pytest.mark.anyio
async def test_the_sdks_client_reads_a_large_result_over_http_with_its_defaults(mode):
    server = calculator()
    server.add_tool(lambda: "x" * 2**21, name="large")
    with listening(hosting(target=server).asgi()) as url:
        async with mcp.Client(url, mode=mode) as client:
            assert len((await client.call_tool("large")).content[0].text) == 2**21
