"""One server at two context budgets: the compact view has fewer tools, shorter descriptions and shorter results."""

from mcp.server import MCPServer

from mcp_ext_core import Host
from mcp_ext_plugins.variants import Variant, Variants, active_variant

server = MCPServer("library")
BOOKS = {"Emma": "A matchmaker misreads everyone.", "Persuasion": "A broken engagement gets a second chance."}


@server.tool()
async def search(word: str) -> str:
    """Find the books whose title or summary holds a word. Returns one line for each, with its summary."""
    found = {title: summary for title, summary in BOOKS.items() if word.lower() in f"{title} {summary}".lower()}
    if active_variant() == "compact":
        return ", ".join(found)
    return "\n".join(f"{title}: {summary}" for title, summary in found.items())


@server.tool()
async def count() -> int:
    """Count the books in the library."""
    return len(BOOKS)


full = Variant(id="full", description="Every tool, fully described.", hints={"contextSize": "verbose"})
compact = Variant(
    id="compact",
    description="Search alone, with titles only, for a small context window.",
    hints={"contextSize": "compact"},
    tools=["search"],
    descriptions={"search": "Find titles."},
)

if __name__ == "__main__":
    host = Host(server)
    host.install(Variants(variants=[full, compact]))
    host.run()
