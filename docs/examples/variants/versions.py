"""Three generations of an API side by side, one of them on its way out."""

from mcp.server import MCPServer

from mcp_ext_core import Host
from mcp_ext_plugins.variants import Deprecation, Variant, Variants

v1, v2, v3 = MCPServer("prices-v1"), MCPServer("prices-v2"), MCPServer("prices-v3")
CENTS = {"tea": 250, "cake": 400}


@v1.tool(name="price")
async def price_as_text(item: str) -> str:
    return f"{CENTS[item] / 100:.2f} EUR"


@v2.tool()
async def price(item: str) -> dict[str, int | str]:
    return {"cents": CENTS[item], "currency": "EUR"}


@v3.tool()
async def prices(items: list[str]) -> dict[str, int]:
    return {item: CENTS[item] for item in items}


retired = Deprecation(message="Prices are now structured", replacement="current", removal_date="2028-01-31")
variants = [
    Variant(id="current", description="Structured prices, for production.", target=v2),
    Variant(id="preview", description="Many prices in one call. May change.", target=v3, status="experimental"),
    Variant(id="legacy", description="Prices as text, for older agents.", target=v1, deprecation=retired),
]

if __name__ == "__main__":
    host = Host()
    host.install(Variants(variants=variants))
    host.run()
