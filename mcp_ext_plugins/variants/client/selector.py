"""What a server offers, and which of it is selected."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

from mcp import ClientSession

from mcp_ext_core import HostError
from mcp_ext_plugins.variants.protocol import IDENTIFIER, VariantInfo

_in_use: ContextVar["dict[VariantSelector, str] | None"] = ContextVar("mcp_ext_variants_in_use", default=None)


class VariantError(HostError):
    """A variant was selected that the server does not offer, or with another's cursor. Nothing was sent."""


class VariantWarning(UserWarning):
    """The selected variant is deprecated, or the server has withdrawn it."""


class VariantSelector:
    """The variants of one connection."""

    def __init__(self, session: ClientSession, selected: str | None) -> None:
        self._session = session
        self._selected = selected
        self._warned: set[str] = set()

    @property
    def available(self) -> list[VariantInfo]:
        """What the server offers, its default first. Empty if it has no variants."""
        return list(self._by_id.values())

    @property
    def more_available(self) -> bool:
        """Whether the server has left variants out, which other hints may bring in."""
        return self._descriptor.get("moreVariantsAvailable") is True

    @property
    def current(self) -> str | None:
        """The ID of the variant that would answer a request from here."""
        return self.selected or next(iter(self._by_id), None)

    @property
    def selected(self) -> str | None:
        """The same, but None while the server chooses."""
        return (_in_use.get() or {}).get(self, self._selected)

    def select(self, variant_id: str | None) -> None:
        """Use a variant from now on, or the server's default for None."""
        self._selected = variant_id if variant_id is None else self.check(variant_id)

    @contextmanager
    def using(self, variant_id: str) -> Iterator[None]:
        """Use a variant for the requests of this block. Other tasks are not affected."""
        token = _in_use.set({**(_in_use.get() or {}), self: self.check(variant_id)})
        try:
            yield
        finally:
            _in_use.reset(token)

    def check(self, variant_id: str) -> str:
        """Raise unless the variant is offered, and warn once if it is deprecated."""
        if not self._by_id:
            raise VariantError(f"Cannot select the variant {variant_id!r}: the server has no variants")
        if (info := self._by_id.get(variant_id)) is None:
            offered = ", ".join(self._by_id)
            raise VariantError(f"Cannot select the variant {variant_id!r}. Use one of: {offered}")
        if info.status == "deprecated" and variant_id not in self._warned:
            self._warned.add(variant_id)
            warnings.warn(_deprecated(info), VariantWarning, 3)
        return variant_id

    @cached_property
    def _descriptor(self) -> dict[str, Any]:
        capabilities = self._session.server_capabilities
        sections = (capabilities.extensions, capabilities.experimental) if capabilities else ()
        return next((section[IDENTIFIER] for section in sections if section and section.get(IDENTIFIER)), {})

    @cached_property
    def _by_id(self) -> dict[str, VariantInfo]:
        match self._descriptor.get("availableVariants"):
            case [*listed]:
                named = (each for each in listed if isinstance(each, dict) and isinstance(each.get("id"), str))
                return {each["id"]: VariantInfo.model_validate(each) for each in named}
        return {}


def _deprecated(info: VariantInfo) -> str:
    text = f"The variant {info.id!r} is deprecated"
    if details := info.deprecation:
        text += f" and will be removed on {details.removal_date!r}" if details.removal_date else ""
        text += f": {details.message!r}" + (f". Use {details.replacement!r}" if details.replacement else "")
    return text
