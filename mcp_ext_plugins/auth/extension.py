"""What the two server halves have in common. Where both are on, they act as one authorization server."""

import asyncio
from abc import abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import anyio
from mcp import MCPError
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp_types import INVALID_REQUEST
from pydantic import PrivateAttr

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

    _checking: ResourceServer | None = PrivateAttr(None)
    """Set if this is the extension that guards HTTP."""

    @abstractmethod
    async def redeem(self, form: Mapping[str, str], client: KnownClient, policy: Policy) -> Granted: ...

    @abstractmethod
    def vouches_for(self, claims: Mapping[str, Any], policy: Policy) -> bool:
        """Whether a token with these claims is of this grant's kind, and from a source that is still trusted."""

    def settings(self) -> dict[str, Any]:
        return {}

    @hookimpl(optionalhook=True)
    def mcp_ext_oauth_grant(self) -> Self:
        return self

    def authentication(self) -> Authentication | None:
        if (policy := self._policy).grants[0] is not self:
            return None
        issuing = AuthorizationServer(policy, tokens := Tokens(policy))
        self._checking = checking = ResourceServer(policy, tokens, issuing.resource_metadata_url)
        authorize = checking.authorize if policy.options.tool_scopes else None
        return Authentication(checking.authenticate, authorize, issuing.routes(), policy.resource)

    @asynccontextmanager
    async def extension_lifespan(self) -> AsyncIterator[None]:
        """A misspelt name in `tool_scopes` would leave its tool open to every token."""
        options, checking = self._policy.options, self._checking
        check = partial(self.host.check_tools, "tool_scopes", options.tool_scopes if options.check_tools else ())

        async def check_once_serving() -> None:
            await self.host.wait_until_serving()
            await check()

        async with anyio.create_task_group() as tasks:
            if checking and not await check():
                checking.start_check = asyncio.create_task(check_once_serving())
                tasks.start_soon(asyncio.wait_for, checking.start_check, None)
            yield
            tasks.cancel_scope.cancel()

    @intercept("tools/call", tools=lambda self: self.tool_scopes)
    async def _check_scopes(self, ctx: Context, call_next: CallNext) -> dict[str, Any]:
        """For calls that `authorize` has not seen, such as one that a task stored. Only stdio has no token."""
        if token := get_access_token():
            policy = self._policy
            if missing := policy.scopes_to_call(ctx.params or {}).difference(token.scopes):
                message = f"The access token lacks: {' '.join(sorted(missing))}"
                raise MCPError(INVALID_REQUEST, message, {"error": "insufficient_scope"})
            is_stored = not token.token
            if is_stored and not policy.would_still_grant(token.client_id, token.claims or {}, token.scopes):
                raise MCPError(INVALID_REQUEST, "The caller's access has been withdrawn", {"error": "invalid_token"})
        return await call_next(ctx)

    @cached_property
    def _policy(self) -> Policy:
        # The first speaks for both, so errors name the section that has the resource.
        grants: list[OAuthExtension] = sorted(self.host.hook.mcp_ext_oauth_grant(), key=lambda it: it.resource is None)
        shared: dict[str, Any] = {}
        for grant in grants:
            for name, default in SharedOptions():
                if (value := getattr(grant, name)) != default and shared.setdefault(name, value) != value:
                    sections = " and ".join(grant.identifier for grant in grants)
                    raise HostError(f"{sections} share the option {name}, but give it different values. Set it once")
        if (options := SharedOptions(**shared)).resource is None:
            raise HostError('it needs the URL that clients use. Add a line like resource = "https://example.com/mcp"')
        return Policy(options.resource, options, grants)
