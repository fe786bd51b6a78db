"""One request in flight to an upstream, and the mailbox in which what comes for it waits, in order."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from enum import Flag, auto

from mcp import ServerSession
from mcp_types import JSONRPCMessage, JSONRPCNotification, JSONRPCRequest, ProgressToken, RequestId
from mcp_types.methods import INPUT_REQUIRED_METHODS, SPEC_CLIENT_METHODS

from mcp_ext_core.backends.upstream.callers import Caller

_MAILBOX = 256
_LOOK_AGAIN_AFTER = 0.05
_TURNS = 8
"""Of the event loop. They are enough for a reader whose connection takes what is written, however busy we are."""


class Aside(Flag):
    """What an upstream sends without saying which call it belongs to."""

    NONE = 0
    QUESTIONS = auto()
    NOTIFICATIONS = auto()
    ANY = QUESTIONS | NOTIFICATIONS


def runs_own_code(method: str) -> bool:
    """Whether an upstream may ask or log while it answers, which it has no cause to do for a list or a greeting."""
    return method in INPUT_REQUIRED_METHODS or method not in SPEC_CLIENT_METHODS


class Call:
    def __init__(self, method: str, caller: Caller | None = None, *, wants_privacy: bool = False) -> None:
        """The host's own calls have no caller."""
        self.id: RequestId = 0
        self.method = method
        self.caller = caller
        self.session: ServerSession | None = None
        """Of the client's request, on whose stream the upstream's questions go."""
        self.wants_privacy = wants_privacy
        self.progress_token: ProgressToken | None = None
        """As the upstream knows it."""
        self.questions: dict[str, JSONRPCRequest] = {}
        """The upstream's open questions, for a client that is asked in rounds."""
        self.possible_askers: set[Call] = set()
        """Its client's calls that were running when its questions came, which do not say whose they are."""
        self.is_parked = False
        self.start_when_answered: Callable[[], Awaitable[None]] | None = None
        self.waits_for_task = False
        """Whether the upstream will answer with a 2025-11-25 task, whose result we fetch for the client."""
        self.task_id: str | None = None
        self._mailbox: deque[JSONRPCMessage] = deque()
        self._arrival: asyncio.Future[None] | None = None
        self._room: asyncio.Future[None] | None = None

    @property
    def is_subscription(self) -> bool:
        return self.method == "subscriptions/listen"

    def put(self, message: JSONRPCMessage) -> None:
        self._mailbox.append(message)
        _wake(self._arrival)

    async def put_notification(self, message: JSONRPCNotification, may_stall: Callable[["Call"], bool]) -> None:
        """A full mailbox stalls the upstream while nobody else is waiting for it, and otherwise loses its oldest."""
        turns = 0
        while len(self._mailbox) >= _MAILBOX and not self.is_parked:
            if may_stall(self):
                self._room = asyncio.get_running_loop().create_future()
                await asyncio.wait([self._room], timeout=_LOOK_AGAIN_AFTER)
            elif (turns := turns + 1) <= _TURNS:
                await asyncio.sleep(0)
            else:
                break
        if len(self._mailbox) >= _MAILBOX:
            if self.is_subscription and message in self._mailbox:  # A change needs telling only once.
                return
            if not self.is_subscription or len(self._mailbox) >= 4 * _MAILBOX:
                self._drop_oldest_notification()
        self.put(message)

    def _drop_oldest_notification(self) -> None:
        for index, message in enumerate(self._mailbox):
            if isinstance(message, JSONRPCNotification):
                del self._mailbox[index]
                return

    async def next(self) -> JSONRPCMessage:
        while not self._mailbox:
            self._arrival = asyncio.get_running_loop().create_future()
            await self._arrival
        self.stop_stalling()
        return self._mailbox.popleft()

    def stop_stalling(self) -> None:
        _wake(self._room)


def ask_through_one_of(calls: list[Call], questions: dict[str, JSONRPCRequest]) -> None:
    """Make the questions a round of the newest call that is not in one already."""
    call = min(reversed(calls), key=lambda call: call.is_parked)
    call.possible_askers.update(calls)
    call.questions |= questions
    call.put(next(iter(questions.values())))


def _wake(waiter: asyncio.Future[None] | None) -> None:
    if waiter is not None and not waiter.done():
        waiter.set_result(None)
