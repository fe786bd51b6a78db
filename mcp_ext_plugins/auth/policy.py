"""What is protected, and who may do what with it."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from mcp_ext_plugins.auth.options import LongSecret, Options, Scopes, SecureUrl

if TYPE_CHECKING:
    from mcp_ext_plugins.auth.extension import OAuthExtension


def _as_clients_send_it(url: str) -> str:
    """They parse it first, which lowers its host and drops a default port."""
    parts = urlsplit(url)
    host = parts.netloc.lower().removesuffix(":443" if parts.scheme == "https" else ":80")
    if url != (usual := f"{parts.scheme}://{host}{parts.path}"):
        raise ValueError(f"write it as clients send it, with no query, default port or capitals in the host: {usual}")
    return url


class SharedOptions(Options):
    """The options of the one authorization server that both extensions share."""

    resource: Annotated[SecureUrl, AfterValidator(_as_clients_send_it)] | None = None
    """The URL at which clients reach the MCP endpoint. Its origin is the authorization server's issuer."""
    signing_key: LongSecret | None = None
    token_lifetime: Annotated[timedelta, Field(ge=timedelta(seconds=1), le=timedelta(days=1))] = timedelta(minutes=15)
    required_scopes: Scopes = ()
    tool_scopes: dict[str, Scopes] = Field(default_factory=dict)
    check_tools: bool = True
    """Turn it off to name tools that appear later, or only to some callers."""


class Granted(NamedTuple):
    claims: dict[str, Any]
    """Who the token stands for."""
    scopes: Sequence[str]
    """The most that it may carry."""


class Policy:
    def __init__(self, resource: str, options: SharedOptions, grants: Sequence["OAuthExtension"]) -> None:
        url = urlsplit(resource)
        self.resource = resource
        self.issuer = f"{url.scheme}://{url.netloc}"
        self.options = options
        self.grants = grants
        self._for_any_tool = frozenset(options.required_scopes)
        self._by_tool = {tool: self._for_any_tool.union(scopes) for tool, scopes in options.tool_scopes.items()}

    @cached_property
    def scopes(self) -> list[str]:
        """All that the config asks for."""
        for_tools = (scope for scopes in self.options.tool_scopes.values() for scope in scopes)
        return list(dict.fromkeys([*self.options.required_scopes, *for_tools]))

    def is_our_resource(self, url: object) -> bool:
        """Clients that parse a URL add a slash to a bare origin."""
        return isinstance(url, str) and url.removesuffix("/") == self.resource.removesuffix("/")

    def scopes_to_call(self, params: Mapping[str, Any]) -> frozenset[str]:
        return self._by_tool.get(str(params.get("name")), self._for_any_tool)

    def would_still_grant(self, client_id: str, claims: Mapping[str, Any], scopes: Sequence[str]) -> bool:
        """So that what is taken out of the config is taken from tokens and stored calls too."""
        return any(
            client.id == client_id and all(map(client.may_have, scopes))
            for grant in self.grants
            if grant.vouches_for(claims, self)
            for client in grant.clients
        )
