"""The deployment of docs/deployment.md, run from a copy of docs/examples/deployment."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from mcp_types import ElicitResult

from mcp_ext_core import connect
from mcp_ext_plugins.apps import AppsClient
from mcp_ext_plugins.auth import EnterpriseAuthorizationClient
from mcp_ext_plugins.tasks import TasksClient
from mcp_ext_plugins.variants import META_KEY, VariantsClient
from tests.support import node
from tests.support.hosts import wait_until
from tests.support.identity_provider import CLIENT, CLIENT_AT_PROVIDER
from tests.support.processes import LOOPBACK, MCP_EXT, environment, free_port, require_program
from tests.support.sites import install
from tests.support.wire import HttpClient

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
REPLICAS = ("one", "two")
SLOTS = 2
ALL_SCOPES = "finance publish math"
APPROVAL = {"action": "accept", "content": {"approved": True, "name": "Ada"}}
"""It fits the forms of both servers."""
_SPANS_TO_THE_LOG = {
    "OTEL_TRACES_EXPORTER": "console",
    "OTEL_METRICS_EXPORTER": "none",
    "OTEL_LOGS_EXPORTER": "none",
    "OTEL_BSP_SCHEDULE_DELAY": 100,
}


class Company(ExitStack):
    """Its processes are named "front", which clients reach, "one", "two" and "worker". Each has its own logs."""

    def __init__(self, folder, provider, database_url):
        super().__init__()
        self.provider = provider
        self.folder = shutil.copytree(EXAMPLES / "deployment", folder / "deployment")
        (self.folder / "exports").mkdir()
        audit = (EXAMPLES / "audit" / "audit_ext.py").read_text(encoding="utf-8")
        install(folder / "site", "com.example/audit", audit, attribute="Audit", critical=True)
        node.server_everything()  # Skips the test if it is not installed.
        self.ports = {name: free_port() for name in ("front", *REPLICAS)}
        self.url = self.url_of("front")
        self.processes = {}
        self._variables = {
            "PATH": f"{node.MODULES / '.bin'}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": os.pathsep.join([str(folder / "site"), os.environ.get("PYTHONPATH", "")]).rstrip(os.pathsep),
            "MCP_EXT_CONFIG": "mcp-ext.toml",
            "PUBLIC_URL": self.url,
            "IDP_URL": provider.issuer,
            "DESKTOP_SECRET": CLIENT[1],
            "SIGNING_KEY": secrets.token_hex(32),
            "STATE_KEY": secrets.token_hex(32),
            "DATABASE_URL": database_url,
            "TASK_SLOTS": SLOTS,
            "LISTEN": self.address("front"),
            "REPLICA_ONE": self.address("one"),
            "REPLICA_TWO": self.address("two"),
        }

    def address(self, name):
        return f"{LOOPBACK}:{self.ports[name]}"

    def url_of(self, name):
        return f"http://{self.address(name)}/mcp"

    def start(self, name, *command, **variables):
        with (self.folder / f"{name}.log").open("ab") as log:
            env = environment(self._variables | {"AUDIT_LOG": f"{name}.jsonl"} | variables)
            process = subprocess.Popen(
                command, cwd=self.folder, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.processes[name] = self.enter_context(process)
        self.callback(process.terminate)

    def start_replica(self, name):
        self.start(name, *MCP_EXT, "serve", "reports.py", "--http", self.address(name))

    def start_all(self):
        traced = [Path(sys.executable).with_name("opentelemetry-instrument"), *MCP_EXT]
        self.start("worker", *traced, "tasks", "worker", "reports.py", **_SPANS_TO_THE_LOG)
        for name in REPLICAS:
            self.start_replica(name)
        self.wait_until_healthy(*REPLICAS)
        self.start("front", require_program("haproxy"), "-db", "-f", "haproxy.cfg")
        self.wait_until_healthy("front")
        assert self.processes["worker"].poll() is None, self.log("worker")

    def wait_until_healthy(self, *names):
        def is_healthy(name):
            assert self.processes[name].poll() is None, self.log(name)
            with suppress(ConnectionError), HttpClient(self.url_of(name)) as wire:
                return wire.http("GET", path="/health").status == 200

        wait_until(lambda: all(map(is_healthy, names)))

    def verdict_on(self, name):
        """The balancer's last word on this replica."""
        return ["UP", *re.findall(rf"Server mcp/{name} is (UP|DOWN)", self.log("front"))][-1]

    def log(self, name):
        return (self.folder / f"{name}.log").read_text(encoding="utf-8")

    def spans(self, trace_id):
        """The worker's."""
        printed = re.findall(r"^\{$.*?^\}$", self.log("worker"), re.MULTILINE | re.DOTALL)
        return [span for span in map(json.loads, printed) if span["context"]["trace_id"] == f"0x{trace_id}"]

    def export(self, month, tenant="north"):
        """Let `build_report` finish."""
        (draft := self.folder / "draft").write_text(f"{tenant} in {month}")
        draft.rename(self.folder / "exports" / f"{tenant}-{month}.txt")

    def audited(self, **arguments):
        """Each call with these arguments, as (process, principal, how it ended)."""
        found = []
        for log in sorted(self.folder.glob("*.jsonl")):
            lines = [json.loads(line) for line in log.read_text().split("\n")[:-1]]
            endings = {line["call"]: line["event"] for line in lines}
            calls = (line for line in lines if line.get("arguments") == arguments)
            found += [(log.stem, call["principal"], endings[call["call"]]) for call in calls]
        return found

    def token(self, subject="ada", tenant="north", scope=ALL_SCOPES):
        return self.provider.access_token(self.url, sub=subject, tenant=tenant, scope=scope)

    def wire(self, name, token, mode="auto", *, tasks=True):
        """A raw client of one process."""
        extensions = {TasksClient.identifier: {}} if tasks else {}
        capabilities = {"elicitation": {"form": {}}, "extensions": extensions}
        return Wire(self.url_of(name), mode, capabilities=capabilities, headers={"Authorization": f"Bearer {token}"})

    def client(self, mode, subject="ada", tenant="north", scope=ALL_SCOPES):
        """Our own client with all its halves, which signs in and goes through the balancer."""
        sign_in = dict(zip(("id", "secret"), CLIENT_AT_PROVIDER, strict=True))
        sign_in |= {
            "issuer": self.provider.issuer,
            "id_token": self.provider.sign_in(subject, tenant=tenant, scope=scope),
        }
        authorization = EnterpriseAuthorizationClient(
            issuer=self.url.removesuffix("/mcp"), id=CLIENT[0], secret=CLIENT[1], provider=sign_in
        )
        halves = (authorization, TasksClient(), VariantsClient(), AppsClient())
        return connect(self.url, *halves, mode=mode, elicitation_callback=_approve)


async def _approve(context, params):
    return ElicitResult(**APPROVAL)


class Wire(HttpClient):
    def send(self, message, headers=None):
        named = {"Mcp-Name": task_id} if (task_id := message.get("params", {}).get("taskId")) else {}
        return super().send(message, named | (headers or {}))

    def start_report(self, month, variant=None):
        return self.result("tools/call", call("build_report", variant, month=month))["taskId"]

    def task_after(self, task_id, *statuses):
        """The task, once it has none of these statuses."""
        task = {}

        def has_moved_on():
            task.update(self.result("tasks/get", {"taskId": task_id}))
            return task["status"] not in statuses

        wait_until(has_moved_on)
        return task

    def outcome(self, task_id):
        task = self.task_after(task_id, "working")
        assert task["status"] == "completed", task
        return task["result"]


def selecting(variant):
    return {"_meta": {META_KEY: variant}} if variant else {}


def call(tool, variant=None, /, **arguments):
    return {"name": tool, "arguments": arguments, **selecting(variant)}


def answering(asked):
    answers = dict.fromkeys(asked["inputRequests"], APPROVAL)
    return {"inputResponses": answers, "requestState": asked.get("requestState")}


def text_of(result):
    return " ".join(block["text"] for block in result["content"])
