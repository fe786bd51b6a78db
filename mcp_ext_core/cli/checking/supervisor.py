"""Running a probe in a process of its own, which may hang or crash."""

import asyncio
import json
import os
import signal
import sys
import tempfile
from dataclasses import asdict, dataclass
from typing import IO

from mcp_ext_core.backends.upstream.process_tree import ProcessTree
from mcp_ext_core.cli.checking.findings import Finding, Report, Topic

_OWN_START_SECONDS = 120
_LONGEST_EVENT = 64 << 20
_FIXES: dict[Topic, str] = {
    "import": "Move that work into extension_lifespan()",
    "stop": "End its threads and tasks after the yield of extension_lifespan()",
}


@dataclass(frozen=True)
class Job:
    config: str | None
    target: str | None
    timeout: float
    scratch: str = ""
    site: str | None = None
    """The folder that a wheel was unpacked into."""
    requires_host: bool = True
    """Whether the distribution's metadata requires mcp-ext."""
    is_on: bool = False
    """Whether a host in this environment would serve it, with this config."""
    only_claims: bool = False


def run_probe(report: Report, job: Job) -> None:
    """Add what the probe finds to `report`."""
    with tempfile.TemporaryFile() as stderr:
        asyncio.run(_supervise(report, job, stderr))


async def _supervise(report: Report, job: Job, stderr: IO[bytes]) -> None:
    arguments = [json.dumps(asdict(report.entry)), json.dumps(asdict(job))]
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", f"{__package__}.probe", *arguments),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=stderr,
        env=os.environ | {"XDG_DATA_HOME": job.scratch},  # A default store must not be the real servers'.
        start_new_session=True,
        limit=_LONGEST_EVENT,
    )
    assert process.stdout is not None
    exited = asyncio.Event()
    waiting = asyncio.create_task(process.wait())
    waiting.add_done_callback(lambda _: exited.set())
    tree = ProcessTree(process.pid, exited)
    topic: Topic = "import"
    doing, done = "the check began", False
    try:
        async with asyncio.timeout(_OWN_START_SECONDS) as deadline:
            async for line in process.stdout:
                match json.loads(line):
                    case ["step", topic, doing]:
                        deadline.reschedule(asyncio.get_running_loop().time() + job.timeout)
                    case ["finding", finding]:
                        report.add(Finding(**finding))
                    case ["claims", claims]:
                        report.claims = claims
                    case ["done"]:
                        done = True
            await exited.wait()
        if process.returncode or not done:
            ending = _ending(process.returncode or 0, stderr)
            report.add(Finding(topic, f"ended the process while {doing} ({ending}). Raise an exception instead"))
    except TimeoutError:
        fix = _FIXES.get(topic, "Find what it waits for")
        report.add(Finding(topic, f"hung for {job.timeout:g} s while {doing}. {fix}, or raise --timeout"))
    finally:
        tree.note_descendants()
        await tree.end()


def _ending(status: int, stderr: IO[bytes]) -> str:
    stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - 300))
    last_line = stderr.read().decode(errors="replace").strip().splitlines()[-1:]
    return ": ".join([f"status {status}" if status >= 0 else str(signal.strsignal(-status)), *last_line])
