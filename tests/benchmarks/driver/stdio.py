"""The driver over a process's pipes."""

import os
import select
from time import perf_counter

from .wire import INITIALIZED, LEGACY, OPENING, TIMEOUT, Exchange, require


class StdioClient:
    def __init__(self, process, era):
        self.process = process
        self.era = era
        self._input, self._output = process.stdin.fileno(), process.stdout.fileno()
        self._partial = []
        os.set_blocking(self._input, False)

    def write(self, data):
        while data:
            try:
                data = data[os.write(self._input, data) :]
            except BlockingIOError:
                require(select.select([], [self._input], [], TIMEOUT)[1], "the server stopped reading")

    def read_lines(self):
        """Wait for at least one whole line."""
        while True:
            require(select.select([self._output], [], [], TIMEOUT)[0], "no reply in time")
            chunk = os.read(self._output, 65536)
            require(chunk, "the server closed its output")
            if b"\n" in chunk:
                first, *others, rest = chunk.split(b"\n")
                lines = [b"".join([*self._partial, first]), *others]
                self._partial = [rest]
                return lines
            self._partial.append(chunk)

    def handshake(self):
        result = self.call(OPENING[self.era])
        if self.era == LEGACY:
            self.write(INITIALIZED + b"\n")
        return result

    def call(self, call):
        exchange = Exchange(call, self.era)
        self.write(exchange.request() + b"\n")
        for line in self.read_lines():
            exchange.check(line)
        return exchange.result

    def rate(self, call, in_flight, seconds):
        exchange = Exchange(call, self.era)
        replies = 0
        self.write(exchange.request() + b"\n")
        exchange.check(*self.read_lines())  # The one reply that is parsed stays off the clock.
        start = perf_counter()
        while (sending := perf_counter() - start < seconds) or exchange.pending:
            if sending:
                self.write(b"".join([exchange.request() + b"\n" for _ in range(in_flight - len(exchange.pending))]))
            for line in self.read_lines():
                exchange.check(line)
                replies += 1
        return replies / (perf_counter() - start)
