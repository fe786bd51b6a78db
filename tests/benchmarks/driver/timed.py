"""The driver of a program that calls through a client library, and times itself."""

import select

from .wire import TIMEOUT, require


class TimedClient:
    """Each line to the program is an order, and each line from it the answer."""

    def __init__(self, process, era):
        self.process = process
        self.era = era

    def _ask(self, *words):
        self.process.stdin.write(" ".join(map(str, words)).encode() + b"\n")
        require(select.select([self.process.stdout], [], [], TIMEOUT)[0], "no answer in time")
        require(answer := self.process.stdout.readline(), "the program has ended")
        return answer.decode()

    def handshake(self):
        return self._ask(self.era)

    def rate(self, call, in_flight, seconds):
        return float(self._ask(call.params["name"], in_flight, seconds))
