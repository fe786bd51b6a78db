"""The bound on running tasks."""

import asyncio

import anyio.to_thread


class Slots:
    """Each slot that is taken adds a thread to anyio's pool, so sync tools that run as tasks leave it its size."""

    def __init__(self, count: int) -> None:
        self._free = asyncio.Semaphore(count)
        self._threads = anyio.to_thread.current_default_thread_limiter()
        self._holders: set[object] = set()

    @property
    def are_all_taken(self) -> bool:
        return self._free.locked()

    async def take(self, holder: object) -> None:
        await self._free.acquire()
        self._holders.add(holder)
        self._threads.total_tokens += 1

    def hand_over(self, holder: object, successor: object) -> None:
        self._holders.remove(holder)
        self._holders.add(successor)

    def release(self, holder: object) -> None:
        """Does nothing for one who holds none."""
        if holder in self._holders:
            self._holders.remove(holder)
            self._threads.total_tokens -= 1
            self._free.release()
