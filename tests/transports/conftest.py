import os
from pathlib import Path

import pytest

from tests.support.processes import MCP_EXT, serving
from tests.support.sites import install
from tests.support.wire import HttpClient, StdioClient

ROOT = Path(__file__).parents[2]
CONFIG = """
[limits]
message_size = "1MiB"
requests_in_flight = 20
drain = "{drain}"
"""


class Command:
    """`mcp-ext serve` on the probe's target, with the probe installed. Both print when they are imported."""

    def __init__(self, folder):
        self._folder = folder
        for name in ("Probe", "Exiting"):
            source = f"print('noise from a plugin')\nfrom tests.transports.probe import {name} as Plugin"
            install(folder / "site", f"com.example/{name.lower()}", source)
        target = "from tests.transports.probe import make_target\nserver = make_target()"
        (folder / "target.py").write_text(f"print('noise from the target', flush=True)\n{target}")
        self.env = {"PYTHONPATH": os.pathsep.join(map(str, [folder / "site", ROOT]))}

    def argv(self, drain="30s"):
        (config := self._folder / f"{drain}.toml").write_text(CONFIG.format(drain=drain))
        return [*MCP_EXT, "serve", self._folder / "target.py", "--config", config]

    def stdio(self, mode="auto", **settings):
        capabilities = {"elicitation": {}, "sampling": {}}
        return StdioClient(self.argv(**settings), mode, env=self.env, capabilities=capabilities)

    def http(self, **settings):
        return serving(lambda port: [*self.argv(**settings), "--http", port], env=self.env)


@pytest.fixture(scope="session")
def command(tmp_path_factory):
    return Command(tmp_path_factory.mktemp("probe"))


@pytest.fixture(scope="session")
def served(command):
    with command.http() as served:
        yield served


@pytest.fixture(scope="session")
def shared_stdio(command):
    """One open client for each era, for tests that leave the process running."""
    with command.stdio("auto") as modern, command.stdio("legacy") as legacy:
        for client in (modern, legacy):
            client.opening = client.open()
        yield {"auto": modern, "legacy": legacy}


@pytest.fixture
def stdio(shared_stdio, mode):
    shared_stdio[mode].others.clear()
    return shared_stdio[mode]


@pytest.fixture
def http(served, mode):
    with HttpClient(served.url, mode, capabilities={"elicitation": {}, "sampling": {}}) as client:
        client.opening = client.open()
        yield client


@pytest.fixture(params=["stdio", "http"])
def client(request, mode):
    return request.getfixturevalue(request.param)
