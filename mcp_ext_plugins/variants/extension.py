"""The server half."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any, Self

from pydantic import Field, ImportString, model_validator

from mcp_ext_core import CallNext, Context, Extension, HostError, RoutedBackend, hookimpl, intercept
from mcp_ext_plugins.variants.background import Background
from mcp_ext_plugins.variants.catalog import Catalog
from mcp_ext_plugins.variants.client.half import VariantsClient
from mcp_ext_plugins.variants.face import Face
from mcp_ext_plugins.variants.lists import ListCache
from mcp_ext_plugins.variants.protocol import IDENTIFIER, META_KEY, logger
from mcp_ext_plugins.variants.ranking import Rank
from mcp_ext_plugins.variants.router import Router, requested_in
from mcp_ext_plugins.variants.variant import Variant

_FEW = 5


class Variants(Extension):
    """Serves several variants of a server behind one endpoint."""

    identifier = IDENTIFIER
    client = VariantsClient

    variants: list[Variant] = Field(default_factory=list)
    rank: ImportString[Rank] | None = None
    """Orders the variants that a client may see, in place of `rank_by_hints`."""
    max_variants: int | None = Field(default=None, ge=2)
    """The most that one client is offered. The proposal wants a default and a fallback."""

    @model_validator(mode="after")
    def _variants_fit_together(self) -> Self:
        counts = Counter(variant.id for variant in self.variants)
        for variant in self.variants:
            if counts[variant.id] > 1:
                raise ValueError(f"two variants have the ID {variant.id!r}. Rename one")
            replacement = variant.deprecation and variant.deprecation.replacement
            if replacement is not None and (replacement == variant.id or replacement not in counts):
                others = ", ".join(other for other in counts if other != variant.id) or "none"
                raise ValueError(f"the replacement of {variant.id!r} is {replacement!r}, but the others are: {others}")
        if self.variants and all(variant.status != "stable" for variant in self.variants):
            raise ValueError('no variant is stable, so none can be the default. Give one status = "stable"')
        return self

    def settings(self) -> dict[str, Any]:
        return {}  # The router adds each client's own list.

    @asynccontextmanager
    async def extension_lifespan(self) -> AsyncIterator[Router]:
        if len(self.variants) > _FEW and self.max_variants is None:
            logger.warning(
                "A client may be offered all %d variants, and SEP-2053 suggests at most %d. Set max_variants",
                len(self.variants),
                _FEW,
            )
        backends: dict[object, RoutedBackend] = {}
        faces, lists = [], ListCache()
        for variant in self.variants:
            target: Any = variant.target
            key = repr(target) if isinstance(target, str | list | tuple) else id(target)
            if key not in backends:  # Variants of one target share its lifespan, or its processes.
                try:
                    backends[key] = await self.host.open_backend(target)
                except HostError as error:
                    raise HostError(f"in the variant {variant.id!r}, {error}") from error
            faces.append(Face(variant, backends[key], lists))
        async with aclosing(Background()) as background:
            yield Router(Catalog(faces, self.rank, self.max_variants), background, self.host.has_method)

    @hookimpl(optionalhook=True)
    def mcp_ext_task_meta(self, ctx: Context) -> dict[str, object] | None:
        """A task is stored without its headers, and must still run in the variant that one of them selected."""
        return None if (requested := requested_in(ctx)) is None else {META_KEY: requested}

    @intercept("*", stage="route")
    async def route(self, ctx: Context, call_next: CallNext) -> Any:
        return await ctx.extension_state(self).route(ctx, call_next)
