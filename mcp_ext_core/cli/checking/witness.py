"""The probe's line to its supervisor, and its ear for what the extension prints and what the host logs."""

import json
import logging
import os
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

from mcp_ext_core.cli.checking.findings import Finding, Topic
from mcp_ext_core.errors import describe, first_leaf


class Witness(logging.Handler):
    def __init__(self, package: str) -> None:
        """`package` is the top-level module of the extension."""
        super().__init__(logging.ERROR)
        self._package = package
        self._events = os.fdopen(os.dup(1), "w", encoding="utf-8")
        self._printed = tempfile.TemporaryFile()  # noqa: SIM115 - It is stdout until the process ends.
        os.dup2(self._printed.fileno(), 1)
        self._faults: list[BaseException] = []
        for name in ("mcp", "mcp_ext"):
            logging.getLogger(name).addHandler(self)

    def send(self, *event: object) -> None:
        print(json.dumps(event), file=self._events, flush=True)

    def found(self, finding: Finding) -> None:
        self.send("finding", asdict(finding))

    @contextmanager
    def step(self, topic: Topic, doing: str) -> Iterator[None]:
        """What the supervisor blames if the process hangs or ends. Each step has its own time limit."""
        self.send("step", topic, doing)
        before = self._bytes_printed()
        try:
            yield
        finally:
            if self._bytes_printed() > before:  # The text is not shown: it may hold an option's value.
                fix = "Use logging, since a server's stdout carries the protocol"
                self.found(Finding(topic, f"printed to stdout while {doing}. {fix}"))

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[1]:
            self._faults.append(record.exc_info[1])

    def take_fault(self) -> str | None:
        """The first exception that was logged since the last call. Clients are not told of it."""
        faults, self._faults = self._faults, []
        return self.located(faults[0]) if faults else None

    def located(self, error: BaseException) -> str:
        """The error, and the last line of the extension's own code that it passed."""
        places = [
            f"{frame.f_code.co_filename}:{line}"
            for frame, line in traceback.walk_tb(first_leaf(error).__traceback__)
            if frame.f_globals.get("__name__", "").partition(".")[0] == self._package
        ]
        return ", at ".join([describe(error), *places[-1:]])

    def _bytes_printed(self) -> int:
        sys.stdout.flush()
        return os.fstat(self._printed.fileno()).st_size
