"""What counts as a right answer, and the tally."""

import time
from collections import Counter, defaultdict

from tests.faults.upstream import padded

INTERNAL_ERROR = -32603
MAX_RUNS = 3
PATIENCE = 60
COMMAND, PYTHON, URL = "command", "python", "url"
"""The variants."""
_AFTERMATH = 3.0
"""How long after a fault is over a new request may still meet it."""
_BACKLOG = 240
"""The host keeps 256 messages for a call, and some may be questions."""
_SHOWN = 3
_CAUSES = {COMMAND: "upstream", URL: "upstream", "database": "task store", "worker": "died before"}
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
        self.counts[f"killed {kind}"] += 1
        began = time.monotonic()

        def end():
            now = time.monotonic()
            # A host's wait for an upstream doubles with each failure, and so can grow as long as the outage was.
            outage[1] = now + _AFTERMATH + (now - began if kind == URL else 0)

        return end

    def excuses(self, reply, since, kinds, where=None):
        """Whether it is an error that blames one of `kinds`, which was really down after `since`."""
        if (error := reply.get("error", {})).get("code") != INTERNAL_ERROR:
            return False
        for kind in filter(_CAUSES.get, kinds):
            outages = self._outages[kind] if _CAUSES[kind] in error["message"] else ()
            if any(since < until and (None in (where, place) or where == place) for place, until in outages):
                self.counts[f"blamed {kind}"] += 1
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
        """Each line has a tool, a tag (`PRINCIPAL/VARIANT/...`) and the place that ran it (`VARIANT/...`)."""
        runs, served = Counter(), {}
        for line in lines:
            tool, tag, place = line.split()
            principal, variant, _ = tag.split("/")
            runs[tag] += 1
            self.counts["run again"] += runs[tag] == 2
            self.require(runs[tag] <= (MAX_RUNS if tool == "repeatable" else 1), "A call was run again", line)
            self.require(tool != "uncancelled", "A cancellation did not reach the server", line)
            self.require(place.startswith(variant), "A call reached the wrong variant", line)
            # A command's place is its process. A Python server's is whom it took its caller for.
            known = served.setdefault(place, principal) if variant == COMMAND else place.partition("/")[2]
            self.require(variant == URL or principal == known, "Principals were mixed", line)
