"""A task's record, and the one state machine that every store applies to it.

    queued -> working <-> input_required        any of these -> completed | failed | cancelled

A transition changes the record in place and returns whether it did. The store makes that atomic.
"""

import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

Stage = Literal["queued", "working", "input_required", "completed", "failed", "cancelled"]
Json = dict[str, Any]

ID_PATTERN = "[0-9a-f]{46}"
_INTERNAL_ERROR = -32603


def now() -> int:
    """Milliseconds since the epoch, as all times here."""
    return time.time_ns() // 1_000_000


def new_id() -> str:
    """128 random bits, after a time that keeps queues in order and a batch of new records on one page."""
    return f"{time.time_ns() // 1000:014x}{secrets.token_hex(16)}"


def _timestamp(milliseconds: int) -> str:
    return f"{_to_the_second(milliseconds // 1000)}.{milliseconds % 1000:03}Z"


@lru_cache(64)
def _to_the_second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


@dataclass(slots=True, kw_only=True)
class Task:
    id: str = field(default_factory=new_id)
    tool: str
    owner: tuple[str | None, str | None, str] | None = None
    queue: str
    """Names the processes that may run it."""
    ttl: int
    created: int = field(default_factory=now)
    updated: int = field(default_factory=now)
    revision: int = 0
    stage: Stage = "queued"
    message: str | None = None

    call: Json | None = None
    """What another process needs to run it. Kept only while that may happen."""
    runner: str | None = None
    """The process whose death ends it."""
    runs: int = 0
    max_runs: int = 1
    is_cancelling: bool = False

    rounds: int = 0
    questions: Json = field(default_factory=dict)
    answers: Json = field(default_factory=dict)
    """By the tool's own keys. Those of `questions` start with the round, since a task may never reuse one."""

    outcome: Json | None = None
    """The result or the error."""
    expires: int | None = None
    """Set exactly when it has finished."""

    @property
    def is_signalled(self) -> bool:
        """Whether its runner has something to act on."""
        return self.is_cancelling or (self.stage == "working" and bool(self.answers))

    def is_held_by(self, runner: str, run: int) -> bool:
        """A process that was taken for dead must not write over what has happened since."""
        return (self.runner, self.runs) == (runner, run)

    def start(self, runner: str) -> bool:
        if self.stage != "queued":
            return False
        self.stage, self.runner, self.message = "working", runner, None
        self.runs += 1
        if self.runs >= self.max_runs:
            self.call = None
        return True

    def report(self, message: str | None) -> bool:
        if self.stage != "working" or self.is_cancelling or message == self.message:
            return False
        self.message = message
        return True

    def ask(self, questions: Mapping[str, Any]) -> bool:
        if self.stage != "working":
            return False
        self.rounds += 1
        self.stage = "input_required"
        self.questions = {f"{self.rounds}.{key}": question for key, question in questions.items()}
        return True

    def answer(self, answers: Mapping[str, Any]) -> bool:
        """Answers to what is not being asked are ignored."""
        if not (keys := self.questions.keys() & answers.keys()):
            return False
        for key in keys:
            del self.questions[key]
            self.answers[key.partition(".")[2]] = answers[key]
        if not self.questions:
            self.stage = "working"
        return True

    def resume(self) -> bool:
        """The runner has taken the answers."""
        if self.stage != "working":
            return False
        self.answers = {}
        return True

    def cancel(self) -> bool:
        """Work that has begun is only asked to stop: its runner calls `finish` once it has."""
        if self.stage == "queued":
            return self.finish("cancelled")
        if self.expires is not None or self.is_cancelling:
            return False
        self.is_cancelling, self.message = True, "Cancelling"
        return True

    def abandon(self, reason: str) -> bool:
        """Its runner is gone. Only a task whose call was kept can run again."""
        if self.is_cancelling:
            return self.finish("cancelled")
        if self.call is None:
            return self.fail(reason)
        self.stage, self.runner, self.message = "queued", None, f"{reason}. It will run again"
        self.questions, self.answers = {}, {}
        return True

    def fail(self, reason: str) -> bool:
        return self.finish("failed", {"code": _INTERNAL_ERROR, "message": reason})

    def finish(self, stage: Literal["completed", "failed", "cancelled"], outcome: Json | None = None) -> bool:
        if self.expires is not None:
            return False
        self.stage, self.outcome, self.expires = stage, outcome, now() + self.ttl
        self.message = outcome["message"] if outcome and stage == "failed" else None
        self.call, self.runner, self.is_cancelling, self.questions, self.answers = None, None, False, {}, {}
        return True

    def to_handle(self) -> Json:
        """What `tools/call` returns."""
        return {"resultType": "task", **self.to_wire()}

    def to_wire(self) -> Json:
        """The specification's `DetailedTask`. Its `ttlMs` counts from creation, so it grows until the task ends."""
        age = max(0, now() - self.created)
        wire = {
            "taskId": self.id,
            "status": "working" if self.stage == "queued" else self.stage,
            "createdAt": _timestamp(self.created),
            "lastUpdatedAt": _timestamp(self.updated),
            "ttlMs": age + self.ttl if self.expires is None else self.expires - self.created,
            "pollIntervalMs": min(max(age // 10, 100), 5000),
        }
        if message := self.message or (self.stage == "queued" and "Queued"):
            wire["statusMessage"] = message
        if self.questions:
            wire["inputRequests"] = self.questions
        if self.outcome is not None:
            wire["result" if self.stage == "completed" else "error"] = self.outcome
        return wire
