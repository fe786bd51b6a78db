"""Sparing the garbage collector and the allocator work that is of no use."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache


@contextmanager
def long_lived() -> Iterator[None]:
    """For importing the SDK, a sixth of whose time would go to collections that find nothing to free."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@cache
def reuse_large_blocks() -> None:
    """Once glibc has freed a block of this size, it reuses the memory of smaller ones.

    Otherwise each large message is mapped afresh, and page faults take half of its time. These pages are never touched.
    """
    bytes(30 * 2**20)
