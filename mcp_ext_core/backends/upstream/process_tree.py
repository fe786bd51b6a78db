"""Ending a command together with all that it started."""

import asyncio
import functools
import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import IO, Any

_GRACE = 0.75
"""Twice this fits in the two seconds that the SDKs' clients give us before they signal."""

_REAPER = 'exec 3<&0; (while read -r line; do groups=$line; done; [ -z "$groups" ] || kill -s KILL -- $groups) <&3 &'
_groups: set[int] = set()


@functools.cache
def _reaper() -> IO[bytes]:
    """A shell that kills the process groups it last heard of when its input ends, as it does if we are killed."""
    quiet = subprocess.DEVNULL
    shell = subprocess.Popen(
        ["/bin/sh", "-c", _REAPER],
        0,
        stdin=subprocess.PIPE,
        stdout=quiet,
        stderr=quiet,
        cwd="/",
        start_new_session=True,
    )
    shell.wait()
    assert shell.stdin is not None
    return shell.stdin


def _tell_reaper() -> None:
    if sys.platform != "win32":
        with suppress(OSError):
            _reaper().write(" ".join(f"-{group}" for group in _groups).encode() + b"\n")


class ProcessTree:
    def __init__(self, pid: int, exited: asyncio.Event) -> None:
        """`pid` leads a process group of its own."""
        self._pid = pid
        self._exited = exited
        self._members: list[Any] = []
        _groups.add(pid)
        _tell_reaper()

    def note_descendants(self) -> None:
        """Call this while the command lives: one that has left its group can be found only through its parent."""
        import psutil

        if not self._exited.is_set():
            with suppress(psutil.Error):
                leader = psutil.Process(self._pid)
                self._members = [leader, *leader.children(recursive=True)]

    async def end(self) -> None:
        """Give it time to act on the end of its input, then on SIGTERM, then kill what is left."""
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._exited.wait(), _GRACE)
            with suppress(TimeoutError):
                async with asyncio.timeout(_GRACE):
                    anyone_left = self._signal(signal.SIGTERM)
                    while anyone_left and (not self._exited.is_set() or self._any_running()):  # noqa: ASYNC110
                        await asyncio.sleep(0.01)
        finally:
            self._signal(getattr(signal, "SIGKILL", signal.SIGTERM))
            _groups.discard(self._pid)
            _tell_reaper()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._exited.wait(), _GRACE)

    def _any_running(self) -> bool:
        import psutil

        for member in self._members:
            with suppress(psutil.Error):
                if member.is_running() and member.status() != psutil.STATUS_ZOMBIE:
                    return True
        return False

    def _signal(self, number: int) -> bool:
        import psutil

        reached = False
        if sys.platform != "win32":
            with suppress(OSError):
                os.killpg(self._pid, number)
                reached = True
        for member in self._members:
            with suppress(psutil.Error):
                member.send_signal(number)
                reached = True
        return reached
