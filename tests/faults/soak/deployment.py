"""The processes of a soak: starting them, killing some, and looking at what they hold."""

import asyncio
import subprocess
from contextlib import suppress
from typing import NamedTuple

import psutil

from tests.faults import upstream
from tests.faults.soak.judge import MAX_RUNS
from tests.faults.upstream import LEGACY, MODERN
from tests.support.processes import MCP_EXT, environment, free_port

MESSAGE_SIZE = 2**20
STDIO_VERSIONS = {"stdio to an older upstream": MODERN, "stdio to a newer upstream": LEGACY}
"""The client's. Behind HTTP, the upstream speaks both."""
HTTP, WORKER, VICTIM = "HTTP", "worker", "worker that is killed"
_CONFIG = f"""
[limits]
message_size = {MESSAGE_SIZE}

[http]
session_idle = "10s"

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
"""


class Usage(NamedTuple):
    megabytes: float
    descriptors: int
    children: int


class Deployment:
    def __init__(self, folder, cluster, judge):
        self.port = free_port()
        self.ledger = folder / "ledger"
        self.processes = {}
        self._folder, self._cluster, self._judge = folder, cluster, judge
        self._config = folder / "mcp-ext.toml"
        self._config.write_text(_CONFIG)
        variables = {"STORE": cluster.new_database(), "XDG_CONFIG_HOME": folder, "XDG_DATA_HOME": folder}
        self._environment = environment(variables)
        self._descendants = set()
        self._log_starts = {}

    def __enter__(self):
        self._start(HTTP, ["serve", "--http", str(self.port)])
        for name, version in STDIO_VERSIONS.items():
            self._start(name, ["serve"], {LEGACY, MODERN} - {version}, subprocess.PIPE)
        for name in (WORKER, VICTIM):
            self._start(name, ["tasks", "worker"])
        return self

    def __exit__(self, *exc_info):
        for process in self.processes.values():
            process.kill()
            process.wait()
        for process in self.survivors():
            process.kill()

    def _start(self, name, words, versions=(), pipe=subprocess.DEVNULL):
        command = [*MCP_EXT, *words, "--config", self._config, "--", *upstream.command(self.ledger, *versions)]
        with (self._folder / f"{name}.log").open("ab") as log:
            self._log_starts[name] = log.tell()
            self.processes[name] = subprocess.Popen(command, env=self._environment, stdin=pipe, stdout=pipe, stderr=log)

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
        lasting = {name: psutil.Process(process.pid) for name, process in self.processes.items() if name != VICTIM}
        return {
            name: Usage(process.memory_info().rss / 1e6, process.num_fds(), len(self.children(name)))
            for name, process in lasting.items()
        }

    def logs(self):
        return {name: (self._folder / f"{name}.log").read_text(errors="replace") for name in self.processes}

    async def unfinished_tasks(self):
        """As the operator sees them, which includes those whose client never heard of them."""
        command = [*MCP_EXT, "tasks", "list", "--config", self._config, "--status"]
        options = {"env": self._environment, "capture_output": True, "text": True, "check": True}
        lists = [asyncio.to_thread(subprocess.run, [*command, stage], **options) for stage in ("queued", "working")]
        return "".join(done.stdout for done in await asyncio.gather(*lists))

    async def kill_upstreams(self, name):
        end = self._judge.begin_outage("upstream", name)
        for child in self.children(name):
            with suppress(psutil.NoSuchProcess):
                child.kill()
        end()

    async def kill_worker(self):
        end = self._judge.begin_outage("worker")
        self.children(VICTIM)
        self.processes[VICTIM].kill()
        await asyncio.to_thread(self.processes[VICTIM].wait)
        end()
        self._start(VICTIM, ["tasks", "worker"])
        await self.wait_until_up(VICTIM)

    async def wait_until_up(self, name):
        log, sign = self._folder / f"{name}.log", b"Serving" if name == HTTP else b"Ready"
        while sign not in log.read_bytes()[self._log_starts[name] :]:
            if self.processes[name].poll() is not None:
                raise ChildProcessError(f"{name} did not start: {self.logs()[name]}")
            await asyncio.sleep(0.25)

    async def crash_database(self):
        end = self._judge.begin_outage("database")
        await asyncio.to_thread(self._cluster.stop)
        await asyncio.sleep(0.5)
        await asyncio.to_thread(self._cluster.start)
        end()
