"""A row of the table, and how its two sides are compared."""

from dataclasses import dataclass, replace
from statistics import median
from time import perf_counter

from .driver.wire import ERAS, BenchmarkError
from .measures import Measure
from .programs import Program

FEWEST_ROUNDS = 5
SECONDS_FOR_A_ROW = 6


@dataclass(frozen=True)
class Row:
    """`goal` bounds ours over the best peer's, or our own figure where there is none. The default is "never behind"."""

    name: str
    measure: Measure
    ours: Program
    peer: Program | tuple[Program, ...] = ()
    goal: float | None = 1
    era: str | None = None

    @property
    def title(self):
        return f"{self.name} ({self.era})" if self.era else self.name

    @property
    def peers(self):
        return self.peer if isinstance(self.peer, tuple) else (self.peer,)


def in_both_eras(*rows):
    return [replace(row, era=era) for era in ERAS for row in rows]


def take_samples(lab, row, rounds):
    """A list of samples for each program, ours first."""
    programs = [row.ours, *row.peers]
    lab.keep_only(programs, row.era)
    warm_up, rounds = (0, 1) if row.measure.steady else (1, rounds)
    samples = [[] for _ in programs]
    order = list(zip(programs, samples, strict=True))
    deadline = perf_counter() + SECONDS_FOR_A_ROW
    for done in range(warm_up + rounds):
        if done >= warm_up + FEWEST_ROUNDS and perf_counter() > deadline:
            break
        for program, taken in order:
            with lab.blaming(program):
                taken.append(row.measure.sample(lab, program, row.era))
        order.reverse()  # So that a drift in the machine's speed favours none.
    return [taken[warm_up:] for taken in samples]


def compare(lab, row, rounds):
    unit, more_is_better = row.measure.unit, row.measure.more_is_better
    goal = f"{'>=' if more_is_better else '<='} {row.goal:.3g}{'x' if row.peer else f' {unit}'}" if row.goal else ""
    result = {"row": row.title, "name": row.name, "era": row.era, "unit": unit, "goal": goal}
    try:
        samples = take_samples(lab, row, rounds)
    except BenchmarkError as error:
        return result | {"error": str(error)}
    ours, *theirs = map(median, samples)
    result |= {"ours": ours, "more_is_better": more_is_better, "samples": samples}
    if theirs:
        index = theirs.index(best := max(theirs) if more_is_better else min(theirs))
        # Round by round, since a shared machine's speed changes by a third within seconds.
        ratio = median(own / other for own, other in zip(samples[0], samples[1 + index], strict=True))
        peer = row.peers[index]
        result |= {
            "peer": best,
            "peer_name": peer.name,
            "ratio": ratio,
            "is_lead": row.ours.is_ours and not peer.is_ours,
        }
    value = result.get("ratio", ours)
    return result | {"met": row.goal and (value >= row.goal if more_is_better else value <= row.goal)}
