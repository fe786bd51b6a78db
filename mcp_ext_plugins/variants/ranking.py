"""The order in which a client is offered the variants."""

from collections.abc import Awaitable, Callable, Sequence

from mcp_ext_plugins.variants.protocol import VariantHints
from mcp_ext_plugins.variants.variant import Variant

Rank = Callable[[VariantHints, list[Variant]], Sequence[Variant] | Awaitable[Sequence[Variant]]]

_WEIGHTS = {"modelFamily": 100, "useCase": 80, "contextSize": 40}
"""As in the proposal's example."""
_OTHER_WEIGHT = 20
_STATUSES = ("stable", "experimental", "deprecated")


def rank_by_hints(hints: VariantHints, variants: list[Variant]) -> list[Variant]:
    """The best match first; then by priority, by status, and as they were declared."""
    # Reversed, so that a value which is given twice keeps its first place.
    places = {key: {value: at for at, value in reversed([*enumerate(hints.preferences(key))])} for key in hints.hints}

    def score(variant: Variant) -> float:
        offered = {**variant.hints, "status": variant.status}
        return sum(_WEIGHTS.get(key, _OTHER_WEIGHT) * _fit(value, places.get(key)) for key, value in offered.items())

    return sorted(variants, key=lambda variant: (-score(variant), variant.priority, _STATUSES.index(variant.status)))


def _fit(value: str, places: dict[str, int] | None) -> float:
    """1 for the client's first choice, and less for each later one, but always more than for `any`."""
    if not places:
        return 0
    if value in places:
        return 0.5 + 2 / (4 + places[value])
    return 0.5 if value == "any" else 0


def shortlist(ranked: Sequence[Variant], visible: list[Variant], hints: VariantHints, cap: int | None) -> list[Variant]:
    """Hold any ranking to the proposal's rules: a stable default, a fallback, and nothing hidden or repeated."""
    allowed = {variant.id: variant for variant in visible}
    listed = [allowed.pop(variant.id) for variant in ranked if variant.id in allowed]
    left_out = rank_by_hints(hints, [*allowed.values()])
    stable = next((variant for variant in [*listed, *left_out] if variant.status == "stable"), None)
    if stable is None:
        return []
    leading = [stable]
    if listed and listed[0].status == "experimental" and "experimental" in hints.preferences("status"):
        leading.insert(0, listed[0])
    others = [variant for variant in listed if all(variant is not leader for leader in leading)]
    if len(leading) + len(others) == 1:
        others = [variant for variant in left_out if variant is not stable][:1]
    return [*leading, *others][:cap]
