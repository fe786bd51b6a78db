"""What a row runs on either side: a Python command, and the extensions installed for it."""

from dataclasses import dataclass, field
from pathlib import Path

from .driver.stdio import StdioClient
from .driver.wire import require

SERVERS = Path(__file__).with_name("servers")
PORT = "<port>"  # Stands for a free port among the arguments, and so marks an HTTP server.

EXTENSION = """
from mcp_ext_core import Extension, intercept, method

class Plugin(Extension):
    identifier = "{identifier}"

    @method("{identifier}/greet")
    async def greet(self, name: str) -> dict[str, str]:
        return dict(text="Hello, " + name + "!")
"""
INTERCEPTOR = f"""{EXTENSION}
    @intercept("tools/call")
    async def pass_through(self, ctx, call_next):
        return await call_next(ctx)
"""


@dataclass(frozen=True)
class Program:
    name: str
    arguments: list  # To `python`.
    environment: dict = field(default_factory=dict)
    extensions: dict = field(default_factory=dict)  # Source by ID.
    mentions: tuple = ()  # In a server's handshake or a command's output.
    headers: dict = field(default_factory=dict)  # Of each HTTP request.
    driver: type = StdioClient  # Unless it has a port.

    @property
    def is_ours(self):
        return "mcp_ext_core" in self.arguments or self.name.startswith("mcp-ext")

    def check_greeting(self, text):
        """An extension that fails to load is only left out, which would flatter us."""
        missing = [word for word in self.mentions if word not in text]
        require(not missing, f"no mention of {missing[:3]}", text)


def ours(*arguments, count=10, source=EXTENSION, mentions=None, **environment):
    identifiers = [f"com.example/e{number:02}" for number in range(count)]
    extensions = {identifier: source.format(identifier=identifier) for identifier in identifiers}
    return Program("mcp-ext", ["-m", "mcp_ext_core", *arguments], environment, extensions, mentions or (*extensions,))


def peer(name, script, *arguments, **environment):
    return Program(name, [SERVERS / script, *arguments], environment)
