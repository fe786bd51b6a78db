"""From a message to the variant that answers it."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from mcp import MCPError
from mcp.shared.inbound import decode_header_value
from mcp_types import METHOD_NOT_FOUND
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from mcp_ext_core import CallNext, Context, session_state, with_outgoing
from mcp_ext_plugins.variants import capabilities
from mcp_ext_plugins.variants.background import Background
from mcp_ext_plugins.variants.catalog import Catalog, Offer, capabilities_in, declared, hints_in
from mcp_ext_plugins.variants.errors import in_variant, not_supported
from mcp_ext_plugins.variants.face import Face
from mcp_ext_plugins.variants.protocol import HEADER, IDENTIFIER, META_KEY
from mcp_ext_plugins.variants.visit import Visit

_FOR_THE_HOST = frozenset({"ping", "notifications/cancelled", "notifications/initialized"})
_SUBSCRIBING, _UNSUBSCRIBE = ("resources/subscribe", "subscriptions/listen"), "resources/unsubscribe"
_ORDINARY = frozenset(capabilities.NEEDS) - {*_SUBSCRIBING, _UNSUBSCRIBE}


class Router:
    def __init__(self, catalog: Catalog, background: Background, is_extension_method: Callable[[str], bool]) -> None:
        self._catalog = catalog
        self._background = background
        self._is_extension_method = is_extension_method
        self._usual_visit: Visit | None = None
        """Shared by the ordinary requests that have neither a session nor hints."""

    def route(self, ctx: Context, call_next: CallNext) -> Awaitable[Any]:
        """An ordinary request whose offer is at hand goes straight to its variant."""
        if ctx.method in _ORDINARY:
            visit = session_state(ctx).get(IDENTIFIER) or (None if hints_in(ctx) else self._usual_visit)
            if visit:
                return self._answer(visit, visit.offer.select(requested_in(ctx)), call_next, ctx)
        return self._route_any(ctx, call_next)

    async def _route_any(self, ctx: Context, call_next: CallNext) -> Any:
        method, requested = ctx.method, requested_in(ctx)
        if not self._catalog.faces:
            if requested is not None and ctx.request_id is not None:
                raise not_supported()
            return await call_next(ctx)
        if method in ("initialize", "server/discover"):
            return await self._advertise(ctx, call_next)
        visit = session_state(ctx).get(IDENTIFIER) or await self._visit_without_session(ctx)
        if ctx.request_id is None:
            return await self._notification(ctx, call_next, visit, requested)
        if method not in capabilities.NEEDS and self._is_for_the_host(method):
            if requested is not None:
                visit.offer.select(requested)
            return await call_next(_marked(ctx, visit, visit.offer.first_on_main))
        if method == _UNSUBSCRIBE and requested is None:
            requested = next((face.id for face in visit.subscribers((ctx.params or {})["uri"])), None)
        face = visit.offer.select(requested)
        if method == "logging/setLevel" and "logging" in self._capabilities(ctx, visit.offer):
            visit.log_level = (ctx.params or {})["level"]
            return {}
        if method in _SUBSCRIBING:
            return await self._subscribe(visit, face, call_next, ctx)
        return await (self._unsubscribe if method == _UNSUBSCRIBE else self._answer)(visit, face, call_next, ctx)

    async def _visit_without_session(self, ctx: Context) -> Visit:
        offer = await self._catalog.offer(hints := hints_in(ctx))
        if not (self._usual_visit or hints or self._catalog.depends_on_caller):
            self._usual_visit = Visit(offer, self._background, is_session=False)
        return Visit(offer, self._background, is_session=False)

    def _is_for_the_host(self, method: str) -> bool:
        return method in _FOR_THE_HOST or self._is_extension_method(method)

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
            if section == "extensions" or declared(capabilities_in(ctx), section) is not None:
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
        if self._is_for_the_host(ctx.method):
            await call_next(_marked(ctx, visit, offer.first_on_main))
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
        ctx = with_outgoing(face.unbind(ctx, visit.offer.faces), partial(visit.send, face))
        if visit.is_session and face not in visit.greeted:
            await visit.join(ctx, face)
        try:
            return await face.answer(ctx, call_next)
        except MCPError as error:
            is_missing = error.code == METHOD_NOT_FOUND
            if not (is_missing and capabilities.promises(self._capabilities(ctx, visit.offer), ctx.method)):
                raise in_variant(error, face.id) from None
        return await capabilities.answer_as_empty(ctx, face.id)

    async def _subscribe(self, visit: Visit, face: Face, call_next: CallNext, ctx: Context) -> dict[str, Any]:
        params, is_listening = ctx.params or {}, ctx.method == "subscriptions/listen"
        wanted = (params["notifications"].get("resourceSubscriptions") or ()) if is_listening else [params["uri"]]
        new = [uri for uri in wanted if face not in visit.subscribers(uri)]
        await visit.subscribe(_marked(ctx, visit, face), face, wanted)
        is_kept = False
        try:
            result = await self._answer(visit, face, call_next, ctx)
            is_kept = not is_listening  # A listener's last as long as its request.
            return result
        finally:
            for uri in () if is_kept else new:
                visit.unsubscribe(face, uri)

    async def _unsubscribe(self, visit: Visit, face: Face, call_next: CallNext, ctx: Context) -> dict[str, Any]:
        uri = (ctx.params or {})["uri"]
        was_subscribed = face in visit.subscribers(uri)
        visit.unsubscribe(face, uri)
        if any(other.backend is face.backend for other in visit.subscribers(uri)):
            return {}
        try:
            return await self._answer(visit, face, call_next, ctx)
        except MCPError:
            if not was_subscribed:
                raise
            return {}  # The resource may be gone, and its subscription must end all the same.


def requested_in(ctx: Context) -> object:
    if ctx.meta and (requested := ctx.meta.get(META_KEY)) is not None:
        return requested
    header = None if ctx.request is None else ctx.request.headers.get(HEADER)
    return (decode_header_value(header) or header) if header else None


def _marked(ctx: Context, visit: Visit, face: Face | None) -> Context:
    """A context on which whatever is sent counts as coming from `face`."""
    return with_outgoing(ctx, partial(visit.send, face)) if face else ctx
