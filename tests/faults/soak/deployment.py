"""The processes of a soak: starting them, killing some, and looking at what they hold."""

import asyncio
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.faults import upstream
from tests.faults.soak.judge import COMMAND, MAX_RUNS, PATIENCE, PYTHON, URL
from tests.faults.upstream import LEGACY, MODERN
from tests.support.processes import LOOPBACK, MCP_EXT, environment, free_port

MESSAGE_SIZE = 2**20
STDIO_VERSIONS = {f"stdio host, {version} client": version for version in (MODERN, LEGACY)}
"""The client's. The command behind such a host speaks only the other, and that behind the rest speaks both."""
HTTP, WORKER, VICTIM, REMOTE = "HTTP host", "Worker", "worker that is killed", "server at the URL"
PRINCIPALS = ("red", "green", "blue")
SECRET = "the secret of every client in a soak"
_SERVER = "tests.faults.soak.server:server"
_COMMON = f"""
[limits]
message_size = {MESSAGE_SIZE}
drain = {PATIENCE}

[http]
session_idle = "10s"
"""
_CONFIG = f"""{_COMMON}
[upstream]
idle = "4s"

[extensions."io.modelcontextprotocol/tasks"]
store = "${{STORE}}"
queue = "soak"
modes = {{ plain = "never", job = "always", repeatable = "always" }}
slow_after = "500ms"
rerun = ["repeatable"]
max_runs = {MAX_RUNS}
max_running = 2  # So few that tasks queue, and the workers get some.

[extensions."io.modelcontextprotocol/oauth-client-credentials"]
resource = "${{RESOURCE}}"
token_lifetime = "1d"
clients = [{", ".join(f'{{ id = "{name}", secret = "{SECRET}" }}' for name in PRINCIPALS)}]

[extensions."io.modelcontextprotocol/server-variants"]
variants = [
    {{ id = "{COMMAND}", description = "The main target" }},
    {{ id = "{PYTHON}", description = "In the host's process", target = "{_SERVER}" }},
    {{ id = "{URL}", description = "In a host of its own", target = "${{REMOTE}}" }},
]
"""


class Usage(NamedTuple):
    megabytes: float
    descriptors: int
    children: int


class Deployment:
    def __init__(self, folder, cluster, judge):
        self.port, remote_port = free_port(), free_port()
        self.processes = {}
        self._folder, self._cluster, self._judge = folder, cluster, judge
        self._config = folder / "mcp-ext.toml"
        self._config.write_text(_CONFIG)
        (common := folder / "common.toml").write_text(_COMMON)
        self._words = {
            REMOTE: ["serve", _SERVER, "--http", str(remote_port), "--config", common],
            HTTP: self._hosting(HTTP, ["serve", "--http", str(self.port)]),
            **{name: self._hosting(name, ["serve"], {LEGACY, MODERN} - {own}) for name, own in STDIO_VERSIONS.items()},
            **{name: self._hosting(name, ["tasks", "worker"]) for name in (WORKER, VICTIM)},
        }
        self._variables = {
            "STORE": cluster.new_database(),
            "RESOURCE": f"http://{LOOPBACK}:{self.port}/mcp",
            "REMOTE": f"http://{LOOPBACK}:{remote_port}/mcp",
            "PYTHONPATH": Path(__file__).parents[3],
            "XDG_CONFIG_HOME": folder,
            "XDG_DATA_HOME": folder,
        }
        self._descendants = set()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        for process in self.processes.values():
            process.kill()
            process.wait()
        for process in self.survivors():
            process.kill()

    def _hosting(self, name, words, versions=()):
        return [*words, "--config", self._config, "--", *upstream.command(self._ledger(name), *versions)]

    def _ledger(self, name):
        return self._folder / f"{name}.ledger"

    def ledger(self, name):
        """What this process and its commands have run."""
        return self._ledger(name).read_text(encoding="utf-8")

    async def start(self, name):
        """A stdio host may not be up yet."""
        command = ["setpriv", "--pdeathsig=KILL", *MCP_EXT, *self._words[name]]  # It must not outlive a killed soak.
        env = environment(self._variables | {"LEDGER": self._ledger(name)})
        pipe = subprocess.PIPE if name in STDIO_VERSIONS else subprocess.DEVNULL
        with (path := self._folder / f"{name}.log").open("ab") as log:
            earlier = log.tell()
            self.processes[name] = subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, stderr=log)  # noqa: ASYNC220
        while name not in STDIO_VERSIONS and not re.search(b"Serving|Ready", path.read_bytes()[earlier:]):
            if self.processes[name].poll() is not None:
                raise ChildProcessError(f"{name} did not start")
            await asyncio.sleep(0.1)

    def children(self, name):
        children = psutil.Process(self.processes[name].pid).children(recursive=True)
        self._descendants.update(children)
        return children

    def survivors(self):
        """Those children that were ever seen, and are running."""
        alive = []
        for process in self._descendants:
            with suppress(psutil.NoSuchProcess):
                alive += [process] if process.is_running() and process.status() != psutil.STATUS_ZOMBIE else []
        return alive

    def usage(self):
        """Of the processes that last the whole run."""
        lasting = {name: psutil.Process(self.processes[name].pid) for name in (HTTP, *STDIO_VERSIONS, WORKER)}
        return {
            name: Usage(process.memory_info().rss / 1e6, process.num_fds(), len(self.children(name)))
            for name, process in lasting.items()
        }

    def logs(self):
        return {name: (self._folder / f"{name}.log").read_text(errors="replace") for name in self.processes}

    async def unfinished_tasks(self):
        """As the operator sees them, which includes those whose client never heard of them."""
        command = [*MCP_EXT, "tasks", "list", "--config", self._config, "--status"]
        options = {"env": environment(self._variables), "capture_output": True, "text": True, "check": True}
        lists = [asyncio.to_thread(subprocess.run, [*command, stage], **options) for stage in ("queued", "working")]
        return "".join(done.stdout for done in await asyncio.gather(*lists))

    async def kill_commands(self, name):
        end = self._judge.begin_outage(COMMAND, name)
        for child in self.children(name):
            with suppress(psutil.NoSuchProcess):
                child.kill()
        end()

    async def kill_worker(self):
        end = self._judge.begin_outage("worker")
        await self._kill(VICTIM)
        end()
        await self.start(VICTIM)

    async def kill_remote(self):
        end = self._judge.begin_outage(URL)
        await self._kill(REMOTE)
        await self.start(REMOTE)
        end()

    async def _kill(self, name):
        self.children(name)
        self.processes[name].kill()
        await asyncio.to_thread(self.processes[name].wait)

    async def crash_database(self):
        end = self._judge.begin_outage("database")
        await asyncio.to_thread(self._cluster.stop)
        await asyncio.sleep(0.5)
        await asyncio.to_thread(self._cluster.start)
        end()
