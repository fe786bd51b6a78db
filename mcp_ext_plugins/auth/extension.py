"""What the two server halves have in common. Where both are on, they act as one authorization server."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

from mcp import MCPError
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp_types import INVALID_REQUEST

from mcp_ext_core import Authentication, CallNext, Context, Extension, HostError, hookimpl, intercept
from mcp_ext_plugins.auth.authorization_server import AuthorizationServer
from mcp_ext_plugins.auth.clients import KnownClient, KnownClients
from mcp_ext_plugins.auth.policy import Granted, Policy, SharedOptions
from mcp_ext_plugins.auth.resource_server import ResourceServer
from mcp_ext_plugins.auth.tokens import Tokens


class OAuthExtension(SharedOptions, Extension):
    """Adds one grant to the authorization server."""

    grant_type: ClassVar[str]
    profiles: ClassVar[Sequence[str]] = ()
    adds_to_target = True  # An upstream that advertises the same ID has guarded its own address, not ours.

    clients: KnownClients

    @abstractmethod
    async def redeem(self, form: Mapping[str, str], client: KnownClient, policy: Policy) -> Granted: ...

    @abstractmethod
    def vouches_for(self, claims: Mapping[str, Any], policy: Policy) -> bool: ...

    def settings(self) -> dict[str, Any]:
        return {}

    @hookimpl(optionalhook=True)
    def mcp_ext_oauth_grant(self) -> Self:
        return self

    def on_extensions_registered(self, extensions: Mapping[str, Mapping[str, Any]]) -> None:
        _ = self._policy  # Wrong options stop the start on any transport.

    def authentication(self) -> Authentication | None:
        if (policy := self._policy).grants[0] is not self:
            return None
        issuing = AuthorizationServer(policy, tokens := Tokens(policy))
        checking = ResourceServer(policy, tokens, issuing.resource_metadata_url)
        authorize = checking.authorize if policy.options.tool_scopes else None
        return Authentication(checking.authenticate, authorize, issuing.routes(), policy.resource)

    @intercept("tools/call")
    async def _check_scopes(self, ctx: Context, call_next: CallNext) -> dict[str, Any]:
        """For calls that `authorize` has not seen, such as one that a task stored. Only stdio has no token."""
        if token := get_access_token():
            policy = self._policy
            needed = policy.scopes_for((ctx.params or {}).get("name"))
            if missing := [scope for scope in needed if scope not in token.scopes]:
                message = f"The access token lacks: {' '.join(missing)}"
                raise MCPError(INVALID_REQUEST, message, {"error": "insufficient_scope", "scope": " ".join(needed)})
            is_stored = not token.token
            if is_stored and not policy.would_still_grant(token.client_id, token.claims or {}, token.scopes):
                raise MCPError(INVALID_REQUEST, "The caller's access has been withdrawn", {"error": "invalid_token"})
        return await call_next(ctx)

    @cached_property
    def _policy(self) -> Policy:
        grants: list[OAuthExtension] = self.host.hook.mcp_ext_oauth_grant()
        shared: dict[str, Any] = {}
        for grant in grants:
            for name in grant.model_fields_set & SharedOptions.model_fields.keys():
                if shared.setdefault(name, value := getattr(grant, name)) != value:
                    sections = " and ".join(grant.identifier for grant in grants)
                    raise HostError(f"{sections} share the option {name}, but give it different values. Set it once")
        if (options := SharedOptions(**shared)).resource is None:
            raise HostError('it needs the URL that clients use. Add a line like resource = "https://example.com/mcp"')
        return Policy(options.resource, options, grants)
