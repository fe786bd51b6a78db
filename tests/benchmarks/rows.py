"""A row of the table, and how its two sides are compared."""

from dataclasses import dataclass, replace
from statistics import median

from .driver.wire import ERAS, BenchmarkError
from .measures import Measure
from .programs import Program


@dataclass(frozen=True)
class Row:
    """`goal` bounds ours over the peer's, or our own figure where there is no peer. The default is "never behind"."""

    name: str
    measure: Measure
    ours: Program
    peer: Program | None = None
    goal: float = 1
    era: str | None = None

    @property
    def title(self):
        return f"{self.name} ({self.era})" if self.era else self.name


def in_both_eras(*rows):
    return [replace(row, era=era) for era in ERAS for row in rows]


def take_samples(lab, row, rounds):
    sides = {"ours": row.ours, "peer": row.peer} if row.peer else {"ours": row.ours}
    lab.keep_only(sides.values(), row.era)
    warm_up, rounds = (0, 1) if row.measure.steady else (1, rounds)
    samples = {side: [] for side in sides}
    order = list(sides)
    for _ in range(warm_up + rounds):
        for side in order:
            with lab.blaming(sides[side]):
                samples[side].append(row.measure.sample(lab, sides[side], row.era))
        order.reverse()  # So that a drift in the machine's speed favours neither.
    return {side: values[warm_up:] for side, values in samples.items()}


def compare(lab, row, rounds):
    unit, more_is_better = row.measure.unit, row.measure.more_is_better
    goal = f"{'>=' if more_is_better else '<='} {row.goal:.3g}{'x' if row.peer else f' {unit}'}"
    result = {"row": row.title, "unit": unit, "goal": goal}
    try:
        samples = take_samples(lab, row, rounds)
    except BenchmarkError as error:
        return result | {"error": str(error)}
    result |= {side: median(values) for side, values in samples.items()}
    if row.peer:
        result |= {"peer_name": row.peer.name, "ratio": result["ours"] / result["peer"]}
    value = result.get("ratio", result["ours"])
    return result | {"met": value >= row.goal if more_is_better else value <= row.goal, "samples": samples}
