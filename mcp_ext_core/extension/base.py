"""The base class of extensions."""

import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import mcp.server
from mcp.client.extension import ClientExtension
from pydantic import BaseModel, ConfigDict, PrivateAttr
from starlette.middleware import Middleware
from starlette.routing import BaseRoute

from mcp_ext_core.errors import HostError
from mcp_ext_core.extension.authentication import Authentication
from mcp_ext_core.extension.binding import bind
from mcp_ext_core.extension.context import CallNext, Context
from mcp_ext_core.extension.decorators import EVERY_METHOD, Handles, Intercepts, marked
from mcp_ext_core.registry.discovery import installed_entries
from mcp_ext_core.registry.entry import Entry

if TYPE_CHECKING:
    from mcp_ext_core.dispatch.services import HostServices


class Extension(BaseModel, mcp.server.Extension):
    """An MCP extension. Its pydantic fields are its options, set in the config file and never advertised."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True, arbitrary_types_allowed=True)

    if not TYPE_CHECKING:  # The SDK declares it for instances, so a type checker would fault every subclass.
        identifier: ClassVar[str]
    version: ClassVar[str | None] = None
    """What the default descriptor says. Leave it unset to use the distribution's version."""
    client: ClassVar[type[ClientExtension] | None] = None
    """The client half."""
    requires_extensions: ClassVar[Sequence[str]] = ()  # type: ignore[misc]
    requires_capabilities: ClassVar[Sequence[str]] = ()  # type: ignore[misc]
    adds_to_target: ClassVar[bool] = False
    """Whether it stays on beside a target that implements the same ID."""

    _entry: Entry | None = PrivateAttr(None)
    _host: "HostServices | None" = PrivateAttr(None)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name, annotation in inspect.get_annotations(cls).items():
            # Checked before pydantic collects the fields, which warns about these names or drops them.
            if "ClassVar" not in str(annotation) and _is_reserved(name):
                raise _reserved(cls, name)

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        for name, field in cls.model_fields.items():
            for spelling in (name, field.alias, field.validation_alias):
                if isinstance(spelling, str) and _is_reserved(spelling):
                    raise _reserved(cls, spelling)

    @property
    def host(self) -> "HostServices":
        """What the host offers to extensions, from the time that they start."""
        if self._host is None:
            raise HostError(f"{self.identifier} needs a running mcp-ext host. Use Host(server).install(...)")
        return self._host

    def settings(self) -> dict[str, Any]:
        """The descriptor to advertise. An override that declares `ctx` can vary it by client."""
        if self.version:
            return {"version": self.version}
        entry = self._entry or next((entry for entry in installed_entries() if entry.id == self.identifier), None)
        return {"version": entry.version} if entry and entry.version else {}

    def methods(self) -> Sequence[mcp.server.MethodBinding]:
        """The functions marked with `@method` or `@notification`."""
        return [bind(handles, function) for handles, function in marked(self, Handles)]

    def middleware_layers(self) -> Sequence[mcp.server.ExtensionMiddleware]:
        """The interceptors, in the form that a bare SDK server runs. A host compiles them into its chain instead."""
        if self._host is None and type(self).authentication is not Extension.authentication:
            raise HostError(f"A bare server would skip the authentication of {self.identifier}. Use Host(server)")
        return [BareInterceptor(mark, function) for mark, function in marked(self, Intercepts)]

    def routes(self) -> Sequence[BaseRoute]:
        """Starlette routes to serve beside `/mcp`, behind any authentication."""
        return ()

    def http_middleware(self) -> Sequence[Middleware]:
        """ASGI middleware, outermost first, behind any authentication."""
        return ()

    def authentication(self) -> Authentication | None:
        """How this extension authenticates HTTP, if it does. If it raises, the host does not start."""
        return None


class BareInterceptor:
    def __init__(self, mark: Intercepts, function: Any) -> None:
        self.mark = mark
        self.function = function

    async def __call__(self, ctx: Context, call_next: CallNext) -> Any:
        if self.mark.method in (ctx.method, EVERY_METHOD):
            return await self.function(ctx, call_next)
        return await call_next(ctx)


def attach(extension: Extension, entry: Entry, host: "HostServices") -> None:
    extension._entry, extension._host = entry, host


def _is_reserved(name: str) -> bool:
    return name in ("identifier", "enabled", "from") or (not name.startswith("_") and name in dir(Extension))


def _reserved(cls: type, name: str) -> TypeError:
    return TypeError(
        f"{cls.__name__} cannot have an option called {name!r}: mcp-ext uses that name. "
        "Rename the option; or, to set the class attribute, leave out the annotation"
    )
