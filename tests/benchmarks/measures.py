"""The quantities that a row can compare."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

from .calls import ADD, HOLD, PROGRESS, RELEASE
from .driver.wire import TIMEOUT, require


@dataclass(frozen=True)
class Measure:
    sample: Callable  # (lab, program, era) -> one figure
    unit: str
    more_is_better: bool = False
    steady: bool = False  # Needs neither a warm-up nor rounds.


def rate(call, in_flight=1):
    """Replies per second, with `in_flight` requests pipelined over stdio or as many connections over HTTP."""

    def sample(lab, program, era):
        return lab.client(program, era).rate(call, in_flight, lab.seconds)

    return Measure(sample, "/s", more_is_better=True)


def streamed_rate(connections):
    def sample(lab, program, era):
        client = lab.client(program, era)
        client.require_streaming(HOLD, RELEASE)
        return client.rate(PROGRESS, connections, lab.seconds)

    return Measure(sample, "/s", more_is_better=True)


def run_time(lab, program, era):
    start = perf_counter()
    with lab.process(program) as process:
        output, _ = process.communicate(timeout=TIMEOUT)
        elapsed = perf_counter() - start
    require(process.returncode == 0, f"exit status {process.returncode}")
    program.check_greeting(output.decode())
    return elapsed * 1000


def start_time(lab, program, era):
    """Ends at a tool's reply, so that work put off until after the handshake still counts."""
    start = perf_counter()
    with lab.fresh_client(program, era) as client:
        client.call(ADD)
        return (perf_counter() - start) * 1000


def megabytes(process, field):
    """Linux only: psutil does not report the peak there."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) * 1024 / 1e6


def resident_memory(lab, program, era):
    with lab.fresh_client(program, era) as client:
        for _ in range(200):
            client.call(ADD)
        return megabytes(client.process, "VmRSS")


def peak_memory_on_a_huge_line(lab, program, era):
    with lab.fresh_client(program, era) as client:
        client.write(b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"')
        megabyte = b"x" * 10**6
        for _ in range(1000):
            client.write(megabyte)
        client.write(b'"}}\n')
        refusal = client.read_lines()[0]
        require(json.loads(refusal).get("error", {}).get("code") == -32600, "the line was not refused", refusal)
        client.call(ADD)
        return megabytes(client.process, "VmHWM")


RUN_TIME = Measure(run_time, "ms")
START_TIME = Measure(start_time, "ms")
MEMORY = Measure(resident_memory, "MB", steady=True)
HUGE_LINE_MEMORY = Measure(peak_memory_on_a_huge_line, "MB", steady=True)
