"""What counts as a right answer, and the tally."""

import time
from collections import Counter, defaultdict

from tests.faults.upstream import padded

INTERNAL_ERROR = -32603
MAX_RUNS = 3
_AFTERMATH = 3.0
"""How long after a fault is over a new request may still meet it."""
_BACKLOG = 240
"""The host keeps 256 messages for a call, and some may be questions."""
_SHOWN = 3
_CAUSES = {"upstream": "upstream", "database": "task store", "worker": "died before"}
"""What each thing that is killed may be blamed for, by the error's words."""


class Judge:
    def __init__(self):
        self.counts = Counter()
        self.failures = Counter()
        self._outages = defaultdict(list)

    def fail(self, problem, evidence=""):
        self.failures[problem] += 1
        if self.failures[problem] <= _SHOWN:
            print(f"FAILED: {problem}: {str(evidence)[:1500]}", flush=True)

    def require(self, condition, problem, evidence=""):
        if not condition:
            self.fail(problem, evidence)

    def begin_outage(self, kind, where=None):
        """Returns the function that ends it."""
        self._outages[kind].append(outage := [where, float("inf")])
        self.counts[f"killed: {kind}"] += 1

        def end():
            outage[1] = time.monotonic() + _AFTERMATH

        return end

    def excuses(self, reply, since, where=None, kinds=tuple(_CAUSES)):
        """Whether it is an error that blames one of `kinds`, which was really down after `since`."""
        if (error := reply.get("error", {})).get("code") != INTERNAL_ERROR:
            return False
        for kind in kinds:
            outages = self._outages[kind] if _CAUSES[kind] in error["message"] else ()
            if any(since < until and (None in (where, place) or where == place) for place, until in outages):
                self.counts[f"error that blames a killed {kind}"] += 1
                return True
        return False

    def check_outcome(self, name, arguments, reply):
        if arguments.get("fails"):
            is_right = reply.get("error") == {"code": 4711, "message": arguments["tag"]}
        else:
            is_right = reply.get("result", {}).get("content") == [{"type": "text", "text": padded(arguments)}]
        self.require(is_right, f"{name} gave a wrong answer", (arguments, reply))

    def check_progress(self, name, arguments, progress):
        """Only a long backlog may lose its oldest."""
        steps, wanted = [params["progress"] for params in progress], range(arguments.get("progress", 0))
        is_whole = steps == sorted(set(steps)) and set(wanted[-_BACKLOG:]) <= set(steps) <= set(wanted)
        is_ours = all(params["message"] == padded(arguments) for params in progress)
        self.require(is_whole and is_ours, f"{name} sent wrong progress", (arguments, steps))

    def check_ledger(self, lines):
        """Nothing was run twice unless that is allowed, and each cancellation reached the upstream."""
        for line, runs in Counter(lines).items():
            self.require(runs <= (MAX_RUNS if line.startswith("repeatable") else 1), "A call was run again", line)
            self.require(not line.startswith("uncancelled"), "A cancellation did not reach the upstream", line)
            self.counts["task that was run again"] += runs > 1
