"""From a message to the variant that answers it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from mcp import MCPError
from mcp.shared.inbound import decode_header_value
from mcp_types import METHOD_NOT_FOUND
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from mcp_ext_core import CallNext, Context, session_state, with_outgoing
from mcp_ext_plugins.variants import capabilities
from mcp_ext_plugins.variants.background import Background
from mcp_ext_plugins.variants.catalog import Catalog, Offer, declared, hints_in
from mcp_ext_plugins.variants.errors import in_variant, not_supported
from mcp_ext_plugins.variants.face import Face
from mcp_ext_plugins.variants.protocol import HEADER, IDENTIFIER, META_KEY
from mcp_ext_plugins.variants.visit import Visit

_FOR_THE_HOST = frozenset({"ping", "notifications/cancelled", "notifications/initialized"})
_SUBSCRIBING = frozenset({"resources/subscribe", "resources/unsubscribe", "subscriptions/listen"})


class Router:
    def __init__(self, catalog: Catalog, background: Background, is_extension_method: Callable[[str], bool]) -> None:
        self._catalog = catalog
        self._background = background
        self._is_extension_method = is_extension_method

    async def route(self, ctx: Context, call_next: CallNext) -> Any:
        method, requested = ctx.method, requested_in(ctx)
        if not self._catalog.faces:
            if requested is not None and ctx.request_id is not None:
                raise not_supported()
            return await call_next(ctx)
        if method in ("initialize", "server/discover"):
            return await self._advertise(ctx, call_next)
        visit = session_state(ctx).get(IDENTIFIER)
        if visit is None:
            visit = Visit(await self._catalog.offer(hints_in(ctx)), self._background, is_session=False)
        if ctx.request_id is None:
            return await self._notification(ctx, call_next, visit, requested)
        if method in _FOR_THE_HOST or self._is_extension_method(method):
            if requested is not None:
                visit.offer.select(requested)
            return await call_next(_marked(ctx, visit, visit.offer.first_view))
        if method == "resources/unsubscribe" and requested is None:
            requested = next((face.id for face in visit.subscribers((ctx.params or {})["uri"])), None)
        face = visit.offer.select(requested)
        if method == "logging/setLevel" and "logging" in self._capabilities(ctx, visit.offer):
            visit.log_level = (ctx.params or {})["level"]
            return {}
        ctx = _marked(face.unbind(ctx, visit.offer.faces), visit, face)
        try:
            answer = self._change_subscription if method in _SUBSCRIBING else self._answer
            return await answer(visit, face, call_next, ctx)
        except MCPError as error:
            raise in_variant(error, face.id) from None

    async def _advertise(self, ctx: Context, call_next: CallNext) -> dict[str, Any]:
        # Older stateless HTTP would forget the hints, and then default to another variant than it had listed first.
        has_session = ctx.method == "initialize" and ctx.session.can_send_request
        offer = await self._catalog.offer(
            hints_in(ctx) if has_session or ctx.protocol_version in MODERN_PROTOCOL_VERSIONS else None
        )
        result = await call_next(ctx)
        if has_session:
            session_state(ctx)[IDENTIFIER] = Visit(offer, self._background, is_session=True)
        result["capabilities"] = united = self._capabilities(ctx, offer)
        for section in ("extensions", "experimental"):
            # The variants of an inner server are not ours to offer.
            entries = {key: value for key, value in united.pop(section, {}).items() if key != IDENTIFIER}
            if section == "extensions" or declared(ctx, section) is not None:
                entries[IDENTIFIER] = offer.descriptor()
            united |= {section: entries} if entries else {}
        if "cacheScope" in result:
            result.update(cacheScope="private", ttlMs=0)
        return result

    def _capabilities(self, ctx: Context, offer: Offer) -> dict[str, Any]:
        backends = dict.fromkeys(face.backend for face in self._catalog.faces.values() if face.id in offer.faces)
        return capabilities.union(backend.capabilities(ctx.protocol_version) for backend in backends)

    async def _notification(self, ctx: Context, call_next: CallNext, visit: Visit, requested: object) -> Any:
        offer = visit.offer
        if ctx.method in _FOR_THE_HOST or self._is_extension_method(ctx.method):
            await call_next(_marked(ctx, visit, offer.first_view))
            if ctx.method == "notifications/initialized" and visit.is_session and offer.default:
                await visit.join(_marked(ctx, visit, offer.default), offer.default)
            return None
        if ctx.method == "notifications/roots/list_changed" and visit.joined:
            faces = list({face.backend: face for face in visit.joined}.values())
        else:
            faces = [offer.select(requested)]
        for face in faces:
            await face.answer(_marked(face.unbind(ctx, offer.faces), visit, face), call_next)
        return None

    async def _answer(self, visit: Visit, face: Face, call_next: CallNext, ctx: Context) -> dict[str, Any]:
        if visit.is_session:
            await visit.join(ctx, face)
        try:
            return await face.answer(ctx, call_next)
        except MCPError as error:
            if error.code != METHOD_NOT_FOUND:
                raise
            if not capabilities.promises(self._capabilities(ctx, visit.offer), ctx.method):
                raise
        return await capabilities.answer_as_empty(ctx)

    async def _change_subscription(self, visit: Visit, face: Face, call_next: CallNext, ctx: Context) -> dict[str, Any]:
        params, answer = ctx.params or {}, partial(self._answer, visit, face, call_next, ctx)
        if ctx.method == "resources/unsubscribe":
            was_subscribed = face in visit.subscribers(params["uri"])
            visit.unsubscribe(face, params["uri"])
            if any(other.backend is face.backend for other in visit.subscribers(params["uri"])):
                return {}
            try:
                return await answer()
            except MCPError:
                if not was_subscribed:
                    raise
                return {}  # The resource may be gone, and its subscription must end all the same.
        is_listening = ctx.method == "subscriptions/listen"
        wanted = params["notifications"].get("resourceSubscriptions") or () if is_listening else [params["uri"]]
        undo = [uri for uri in wanted if face not in visit.subscribers(uri)]
        try:
            for uri in undo:
                await visit.subscribe(ctx, face, uri)
            result = await answer()
            undo *= is_listening  # Those last as long as their request.
            return result
        finally:
            for uri in undo:
                visit.unsubscribe(face, uri)


def requested_in(ctx: Context) -> object:
    if ctx.meta and (requested := ctx.meta.get(META_KEY)) is not None:
        return requested
    header = None if ctx.request is None else ctx.request.headers.get(HEADER)
    return (decode_header_value(header) or header) if header else None


def _marked(ctx: Context, visit: Visit, face: Face | None) -> Context:
    """A context on which whatever is sent counts as coming from `face`."""
    return with_outgoing(ctx, partial(visit.send, face)) if face else ctx
