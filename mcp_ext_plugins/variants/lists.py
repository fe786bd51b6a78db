"""A cache of lists that tells variants apart, for both halves."""

from collections.abc import Awaitable, Callable
from hashlib import blake2b
from time import monotonic
from typing import Any

from pydantic_core import from_json, to_json

LISTS = {
    "prompts/list": "notifications/prompts/list_changed",
    "resources/list": "notifications/resources/list_changed",
    "resources/templates/list": "notifications/resources/list_changed",
    "tools/list": "notifications/tools/list_changed",
}
"""Each with the notification that makes it stale."""
_MAX_PAGES = 1024
_MAX_BYTES = 16 * 2**20

Page = dict[str, Any]


class ListCache:
    """Pages are kept as JSON, since whoever gets one may edit it."""

    def __init__(self) -> None:
        self._pages: dict[tuple[object, str, bytes], tuple[float, bytes]] = {}
        self._bytes = 0
        self._changes = 0

    async def page(
        self,
        source: object,
        method: str,
        asked: object,
        fetch: Callable[[], Awaitable[Page]],
        seconds_fresh: Callable[[Page], float],
    ) -> Page:
        """`source` is what announces changes to the list, and `asked` is all else that the page depends on."""
        key, now, changes = (source, method, blake2b(to_json(asked)).digest()), monotonic(), self._changes
        if (kept := self._pages.get(key)) and now < kept[0]:
            return dict(from_json(kept[1]))
        page = await fetch()
        if (seconds := seconds_fresh(page)) > 0 and changes == self._changes:  # A change may have overtaken it.
            self._drop(key)
            self._pages[key] = now + seconds, (text := to_json(page))
            self._bytes += len(text)
            while len(self._pages) > _MAX_PAGES or self._bytes > _MAX_BYTES:
                self._drop(next(iter(self._pages)))
        return page

    def forget(self, source: object, notification: str | None) -> None:
        """None stands for every source, or for every kind of change."""
        self._changes += 1
        for key in [key for key in self._pages if source in (None, key[0]) and notification in (None, LISTS[key[1]])]:
            self._drop(key)

    def _drop(self, key: tuple[object, str, bytes]) -> None:
        if kept := self._pages.pop(key, None):
            self._bytes -= len(kept[1])
