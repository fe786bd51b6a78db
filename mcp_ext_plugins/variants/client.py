"""The client half."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any, ClassVar
from weakref import WeakKeyDictionary, proxy

from mcp import Client, ClientSession, MCPError
from mcp.client import ClientMiddleware, MCPMessage, SendNext
from mcp.client.extension import ClientExtension
from mcp_types import INVALID_PARAMS
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, ConfigDict, PrivateAttr

from mcp_ext_core import HostError
from mcp_ext_plugins.variants.protocol import IDENTIFIER, INVALID_VARIANT, META_KEY, VariantHints, VariantInfo
from mcp_ext_plugins.variants.schemas import Schemas

_in_use: ContextVar["dict[VariantSelector, str] | None"] = ContextVar("mcp_ext_variants_in_use", default=None)


class VariantError(HostError):
    """A variant was selected that the server does not offer. Nothing was sent."""


class VariantWarning(UserWarning):
    """The selected variant is deprecated, or the server has withdrawn it."""


class VariantsClient(BaseModel, ClientExtension):
    """Sends hints and selects variants. `client.extension(VariantsClient)` is the connection's `VariantSelector`."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, defer_build=True)

    identifier: ClassVar[str] = IDENTIFIER  # type: ignore[misc]
    requires_extensions: ClassVar[Sequence[str]] = ()  # type: ignore[misc]
    requires_capabilities: ClassVar[Sequence[str]] = ()  # type: ignore[misc]

    variant: str | None = None
    """The variant for every request. By default the server chooses."""
    hints: dict[str, str | list[str]] = {}
    description: str | None = None
    """This client's needs, in prose."""
    fall_back: bool = True
    """Whether a request is repeated in the default variant when the server no longer has the selected one."""

    _selectors: "WeakKeyDictionary[ClientSession, VariantSelector]" = PrivateAttr(default_factory=WeakKeyDictionary)

    def settings(self) -> dict[str, Any]:
        hints = VariantHints(description=self.description, hints=self.hints)
        return {"variantHints": hints.to_wire()} if self.hints or self.description else {}

    def middleware_layers(self) -> Sequence[ClientMiddleware]:
        return [self._send]

    def bind(self, client: Client) -> "VariantSelector":
        if client.cache and client.cache.default_ttl_ms and client.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            raise ValueError("The cache would serve one variant's lists for another. Set its default_ttl_ms to 0")
        return self._selector(client.session)

    def _selector(self, session: ClientSession) -> "VariantSelector":
        if (selector := self._selectors.get(session)) is None:
            selector = self._selectors[session] = VariantSelector(proxy(session), self.variant, self.fall_back)
        return selector

    async def _send(self, message: MCPMessage[ClientSession], call_next: SendNext) -> dict[str, Any]:
        if message.method == "initialize":  # The Go implementation reads hints from `experimental` only.
            capabilities = message.params["capabilities"]
            capabilities["experimental"] = {**capabilities.get("experimental", {}), IDENTIFIER: self.settings()}
        if message.is_notification or message.method in ("initialize", "server/discover"):
            return await call_next(message)
        return await self._selector(message.context).send(message, call_next)


class VariantSelector:
    """The variants of one connection."""

    def __init__(self, session: ClientSession, selected: str | None, fall_back: bool) -> None:
        self._session = session
        self._selected = selected
        self._fall_back = fall_back
        self._schemas = Schemas()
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
        return self._chosen() or next(iter(self._by_id), None)

    def select(self, variant_id: str | None) -> None:
        """Use a variant from now on, or the server's default for None."""
        self._selected = variant_id if variant_id is None else self._checked(variant_id)

    @contextmanager
    def using(self, variant_id: str) -> Iterator[None]:
        """Use a variant for the requests of this block. Other tasks are not affected."""
        token = _in_use.set({**(_in_use.get() or {}), self: self._checked(variant_id)})
        try:
            yield
        finally:
            _in_use.reset(token)

    async def send(self, message: MCPMessage[ClientSession], call_next: SendNext) -> dict[str, Any]:
        """The middleware of `VariantsClient`."""
        if (replayed := self._schemas.replay(message)) is not None:
            return replayed
        if (chosen := message.meta.get(META_KEY) or self._chosen()) is None:
            return await (self._send_to(self.current, message, call_next) if self.current else call_next(message))
        message = message.with_meta({META_KEY: self._checked(chosen)})
        try:
            return await self._send_to(chosen, message, call_next)
        except MCPError as error:
            is_bound = message.params.get("cursor") is not None or message.params.get("requestState") is not None
            if (error.code, error.message) != (INVALID_PARAMS, INVALID_VARIANT) or is_bound or not self._fall_back:
                raise
        warnings.warn(f"The server has withdrawn the variant {chosen!r}. Its default answers", VariantWarning, 2)
        return await self._send_to("", message.with_meta({META_KEY: None}), call_next)

    async def _send_to(self, variant_id: str, message: MCPMessage[ClientSession], call: SendNext) -> dict[str, Any]:
        """An empty ID stands for a default that we do not know, as the server's list has changed."""
        if message.method == "tools/call":  # Its headers come from the input schema.
            await self._schemas.fetch(self._session, variant_id, message.params.get("name"))
            await self._schemas.load(self._session, variant_id)
        result = await call(message)
        if "ttlMs" in result and "cacheScope" in result:  # The SDK's cache is not keyed by variant.
            result = result | {"ttlMs": 0}
        if message.method == "tools/list":
            self._schemas.note(variant_id, result)
        elif message.method in ("tools/call", "tasks/get"):  # Its result is checked against the output schema.
            await self._schemas.load(self._session, variant_id)
        return result

    def _chosen(self) -> str | None:
        return (_in_use.get() or {}).get(self, self._selected)

    def _checked(self, variant_id: str) -> str:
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
        listed = map(VariantInfo.model_validate, self._descriptor.get("availableVariants") or ())
        return {info.id: info for info in listed}


def _deprecated(info: VariantInfo) -> str:
    text = f"The variant {info.id!r} is deprecated"
    if details := info.deprecation:
        text += f" and will be removed on {details.removal_date!r}" if details.removal_date else ""
        text += f": {details.message!r}" + (f". Use {details.replacement!r}" if details.replacement else "")
    return text
