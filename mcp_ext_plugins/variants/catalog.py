"""Which variants a client is offered."""

import inspect
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any

from mcp_types import CLIENT_CAPABILITIES_META_KEY
from pydantic_core import to_json

from mcp_ext_core import Context, principal
from mcp_ext_plugins.variants.errors import invalid_variant
from mcp_ext_plugins.variants.face import Face
from mcp_ext_plugins.variants.protocol import IDENTIFIER, VariantHints, VariantInfo
from mcp_ext_plugins.variants.ranking import Rank, rank_by_hints, shortlist

_REMEMBERED_OFFERS = 1024


class Offer:
    """One client's `availableVariants`, which are all that it can select."""

    def __init__(self, faces: Sequence[Face], has_more: bool) -> None:
        self.faces = {face.id: face for face in faces}
        self.default = faces[0] if faces else None
        self.first_on_main = next((face for face in faces if face.uses_main), None)
        self._has_more = has_more

    def select(self, requested: object) -> Face:
        """A session keeps its offer, but its later requests may carry a token with fewer scopes."""
        face = self.default if requested is None else isinstance(requested, str) and self.faces.get(requested)
        if not face or (face.is_scoped and not face.variant.is_in_scope()):
            raise invalid_variant(requested, [each.id for each in self.faces.values() if each.variant.is_in_scope()])
        return face

    def descriptor(self) -> dict[str, Any]:
        if not self.faces:
            return {}
        variants = [self._describe(face) for face in self.faces.values()]
        return {"availableVariants": variants, "moreVariantsAvailable": self._has_more}

    def _describe(self, face: Face) -> dict[str, Any]:
        info = VariantInfo.model_validate(face.variant, from_attributes=True).to_wire()
        if info.get("deprecationInfo", {}).get("replacement", face.id) not in self.faces:  # It may be a hidden one.
            del info["deprecationInfo"]["replacement"]
        return info


class Catalog:
    def __init__(self, faces: Sequence[Face], rank: Rank | None, cap: int | None) -> None:
        self.faces = {face.id: face for face in faces}
        self._restricted = [face.variant for face in faces if face.variant.scopes or face.variant.visible]
        self._rank = rank
        self._cap = cap
        self._offers: dict[object, Offer] = {}
        self.depends_on_caller = bool(self._restricted or rank)

    async def offer(self, sent_hints: object) -> Offer:
        """Without sessions each request needs it, so it is remembered by all that it depends on."""
        hidden = tuple(each.id for each in self._restricted if not each.is_visible()) if self._restricted else ()
        key = (sent_hints and blake2b(to_json(sent_hints)).digest()) or None, hidden, self._rank and principal()
        if (offer := self._offers.pop(key, None)) is None:
            offer = await self._make_offer(VariantHints.read(sent_hints), set(hidden))
            if len(self._offers) >= _REMEMBERED_OFFERS:
                del self._offers[next(iter(self._offers))]  # The one that was unused for longest.
        return self._offers.setdefault(key, offer)

    async def _make_offer(self, hints: VariantHints, hidden: set[str]) -> Offer:
        visible = [face.variant for face in self.faces.values() if face.id not in hidden]
        ranked = (self._rank or rank_by_hints)(hints, list(visible))
        listed = shortlist(await ranked if inspect.isawaitable(ranked) else ranked, visible, hints, self._cap)
        return Offer([self.faces[variant.id] for variant in listed], has_more=len(listed) < len(visible))


def capabilities_in(ctx: Context) -> object:
    """What this very request says of its client."""
    if ctx.method == "initialize":
        return (ctx.params or {}).get("capabilities")
    return ctx.meta and ctx.meta.get(CLIENT_CAPABILITIES_META_KEY)


def declared(capabilities: object, section: str) -> Mapping[str, Any] | None:
    """What a client declares for variants, under `extensions` or `experimental`."""
    entries = capabilities.get(section) if isinstance(capabilities, dict) else None
    payload = entries.get(IDENTIFIER) if isinstance(entries, dict) else None
    return payload if isinstance(payload, dict) else None


def hints_in(ctx: Context) -> object:
    if not (capabilities := capabilities_in(ctx)):
        return None
    payload = declared(capabilities, "extensions") or declared(capabilities, "experimental")
    return payload and payload.get("variantHints")
