"""python -m tests.faults.soak --requests 1000000"""

import asyncio
import signal
import sys
import tempfile
import time
from pathlib import Path

import click
import uvloop

from tests.faults.soak import report
from tests.faults.soak.deployment import Deployment
from tests.faults.soak.judge import Judge
from tests.faults.soak.run import Soak
from tests.support.postgresql import running_cluster


@click.command(context_settings={"show_default": True})
@click.option("--requests", type=click.IntRange(1), default=100_000, help="The fewest requests to send.")
@click.option("--rounds", type=click.IntRange(1), default=12, help="Each has every kind of fault.")
@click.option("--minutes", type=click.FloatRange(0), default=30, help="Fail if it takes longer.")
@click.option("--seed", default=1, help="For what is sent and killed. The timing is never the same.")
def main(requests, rounds, minutes, seed):
    """Send mixed requests to real hosts while their upstreams, a worker and the database are killed."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that all that was started is ended.
    judge, start, processes = Judge(), time.monotonic(), ""
    with (
        tempfile.TemporaryDirectory() as folder,
        running_cluster() as cluster,
        Deployment(Path(folder), cluster, judge) as deployment,
    ):
        soak = Soak(deployment, judge, seed)
        try:
            processes = uvloop.run(asyncio.wait_for(soak.run(requests, rounds), minutes * 60))
        except* TimeoutError:
            judge.fail("The time ran out, for the run or for a request")
        finally:
            for name, log in deployment.logs().items() if judge.failures or sys.exception() else ():
                print(f"\nThe end of the log of {name}:\n{log[-3000:]}")
    print("", report.figures(judge), "", processes, "", sep="\n")
    for problem, count in judge.failures.items():
        print(f"FAILED {count:,} times: {problem}")
    print(f"{soak.traffic.sent:,} requests in {time.monotonic() - start:.0f} s, {judge.failures.total()} failures")
    sys.exit(bool(judge.failures))


main()
