"""Running a server as the process's main job: the event loop, signals and a bounded exit."""

import asyncio
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from mcp_ext_core.collector import reuse_large_blocks
from mcp_ext_core.log import logger
from mcp_ext_core.settings import Limits

POLL_INTERVAL = 0.005
CANCEL_GRACE = 1.0


def run_until_stopped(main: Callable[[asyncio.Event], Coroutine[Any, Any, None]], limits: Limits) -> None:
    """Run `main(stop)`. SIGTERM and SIGINT set `stop`; a second SIGINT exits at once."""
    if sys.platform == "win32":
        loop = asyncio.new_event_loop()
    else:
        import uvloop

        loop = uvloop.new_event_loop()
    stop = asyncio.Event()
    task = loop.create_task(main(stop))
    try:
        with _stopping_on_signals(lambda: loop.call_soon_threadsafe(stop.set), limits):
            while not task.done():
                # asyncio lets a background task's sys.exit out of the loop. It is that task's failure, not ours.
                with suppress(SystemExit):
                    loop.run_until_complete(task)
        task.result()
    finally:
        _bound_wait_for_threads(limits)
        if leftovers := [other for other in asyncio.all_tasks(loop) if other.cancel()]:
            loop.run_until_complete(asyncio.wait(leftovers, timeout=CANCEL_GRACE))
        if not asyncio.all_tasks(loop):
            loop.run_until_complete(loop.shutdown_asyncgens())
            loop.close()


@contextmanager
def _stopping_on_signals(stop: Callable[[], object], limits: Limits) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    # Requests, the flush and the lifespans each have their bound. This one is for a handler that blocks the loop.
    last_resort = threading.Timer(3 * limits.drain.total_seconds() + 5, _give_up)
    last_resort.daemon = True

    def on_signal(number: int, frame: object) -> None:
        if not last_resort.is_alive():
            last_resort.start()
            stop()
        elif number == signal.SIGINT:
            _give_up()

    previous = {number: signal.signal(number, on_signal) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield
    finally:
        last_resort.cancel()
        for number, handler in previous.items():
            signal.signal(number, handler)


def _bound_wait_for_threads(limits: Limits) -> None:
    """At exit Python waits for threads, such as one that a cancelled request left in `asyncio.to_thread`."""

    def watch() -> None:
        exiting.wait()
        time.sleep(limits.drain.total_seconds())
        if any(not thread.daemon and thread is not threading.main_thread() for thread in threading.enumerate()):
            _give_up()

    exiting = threading.Event()
    with suppress(RuntimeError):  # Python is exiting already.
        threading._register_atexit(exiting.set)  # type: ignore[attr-defined]  # `atexit` runs only after that wait.
        threading.Thread(target=watch, daemon=True).start()


def _give_up() -> None:
    logger.error("Exiting without a clean shutdown")
    os._exit(1)


def settle_memory() -> None:
    gc.freeze()  # What start-up allocated lives for good, so the collector need not walk it again and again.
    reuse_large_blocks()


async def first_of(*events: asyncio.Event) -> None:
    waiting = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in waiting:
            task.cancel()


async def drain(is_busy: Callable[[], bool], limits: Limits) -> None:
    """Wait for running requests. Polling keeps any bookkeeping for this off their path."""
    try:
        async with asyncio.timeout(seconds := limits.drain.total_seconds()):
            await asyncio.sleep(POLL_INTERVAL)  # What was just read has yet to reach its handler.
            while is_busy():  # noqa: ASYNC110
                await asyncio.sleep(POLL_INTERVAL)
    except TimeoutError:
        logger.warning("Requests were still running after %g s (limits.drain), and are cancelled", seconds)
