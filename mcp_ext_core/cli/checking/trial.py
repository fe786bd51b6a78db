"""Serving an extension in both eras, to a client that declares it and to one that declares nothing."""

from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

from mcp import MCPError
from mcp.server import MCPServer, MethodBinding
from mcp_types import INTERNAL_ERROR, INVALID_PARAMS, MISSING_REQUIRED_CLIENT_CAPABILITY

from mcp_ext_core import sdk
from mcp_ext_core.cli.checking.declarations import check_for_secrets
from mcp_ext_core.cli.checking.findings import Finding, without_disabling
from mcp_ext_core.cli.checking.witness import Witness
from mcp_ext_core.client import Client
from mcp_ext_core.dispatch.parts import Parts
from mcp_ext_core.errors import describe
from mcp_ext_core.isolation import MODES, connect_isolated
from mcp_ext_core.registry.config import Config

_LISTS = ("tools", "resources", "prompts")
_SAMPLE_CALLS: list[tuple[str, dict[str, Any]]] = [
    ("tools/call", {"name": "check_echo", "arguments": {"text": "hello"}}),
    ("tools/call", {"name": "check_echo"}),
    ("resources/read", {"uri": "check://sample"}),
    ("prompts/get", {"name": "check_prompt"}),
]
_ODD_VALUES: list[Any] = [None, -1.5, "", [[]], {"": {}}]


@dataclass
class Trial:
    identifier: str
    parts: Parts | None
    config: Config
    target: str | None
    witness: Witness
    _causes: set[str] = field(default_factory=set)

    async def run(self, *, with_client_half: bool) -> None:
        for era in MODES:
            for declare in (True, False) if with_client_half else (False,):
                if not await self._serve(era, declare):
                    return

    async def _serve(self, era: str, declare: bool) -> bool:
        """Whether it could be started and stopped."""
        witness, stack = self.witness, AsyncExitStack()
        with witness.step("start", "it was started"):
            try:
                target = self.target or _sample_server()
                connection = connect_isolated(target=target, config=self.config, declare=declare, mode=MODES[era])
                client = await stack.enter_async_context(connection)
            except Exception as error:
                fault = witness.take_fault()
                heading, *causes = without_disabling(describe(error)).splitlines()  # The host's errors name a fix.
                cause = "; ".join(map(str.strip, causes)) or heading
                cause = f"{fault}. Correct its lifespan, settings() or interceptors" if fault else cause
                witness.found(Finding("start", f"cannot be served to a {era} client: {cause}"))
                return False
        if self.parts and not client.supports(self.identifier):
            problem = f"is not advertised to a {era} client ({witness.take_fault() or 'an interceptor removed it'})"
            witness.found(Finding("descriptor", f"{problem}. Return a descriptor for every client"))
        for finding in (
            check_for_secrets(self.parts.extension, client.descriptor(self.identifier)) if self.parts else ()
        ):
            witness.found(finding)
        if fault := witness.take_fault():
            witness.found(Finding("start", f"failed just after its start ({fault}). Handle that in its lifespan"))
        who = f"a {era} client{'' if declare else ' that declares nothing'}"
        lists = [(f"{kind}/list", dict[str, Any]()) for kind in _LISTS if getattr(client.server_capabilities, kind)]
        for method, params in lists + ([] if self.target else _SAMPLE_CALLS):  # A real target's tools are not called.
            with witness.step("requests", f"{method} was answered"):
                await self._try_core_request(client, method, params, who, declare)
        for binding in self.parts.methods if self.parts else ():
            with witness.step("params", f"{binding.method} got wrong params"):
                await self._try_wrong_params(client, binding)
        with witness.step("stop", "it was stopped"):
            await stack.aclose()
        if fault := witness.take_fault():
            witness.found(Finding("stop", f"failed in its lifespan ({fault}). Handle that in extension_lifespan()"))
        return True

    async def _try_core_request(
        self, client: Client, method: str, params: dict[str, Any], who: str, declare: bool
    ) -> None:
        """A refusal is no fault: that is what a policy is for."""
        try:
            result = await client.call(method, params)
        except Exception as error:
            code, fault = getattr(error, "code", INTERNAL_ERROR), self.witness.take_fault()
            if fault or code == INTERNAL_ERROR:
                cause, fix = fault or describe(error), "Correct its interceptor, or refuse with an MCPError"
                self._found_once(cause, Finding("requests", f"breaks {method} for {who} ({cause}). {fix}"))
            elif code == MISSING_REQUIRED_CLIENT_CAPABILITY and not declare:
                fix = "Fall back to the core protocol where client_descriptor() is None"
                self._found_once(fix, Finding("requests", f"refuses {method} to {who}. {fix}", "warning"))
            return
        kind = result.get("resultType", "complete")
        if not declare and kind not in ("complete", "input_required"):
            fix = "Send that only where client_descriptor() is not None"
            self._found_once(fix, Finding("requests", f"answers {method} from {who} with resultType {kind!r}. {fix}"))

    def _found_once(self, cause: str, finding: Finding) -> None:
        """One fault may show in every request of every client."""
        if cause not in self._causes:
            self._causes.add(cause)
            self.witness.found(finding)

    async def _try_wrong_params(self, client: Client, binding: MethodBinding) -> None:
        is_notification = isinstance(binding, sdk.DeclaredBinding) and binding.declaration.result_type is None
        if is_notification or client.protocol_version not in (binding.protocol_versions or [client.protocol_version]):
            return
        for params in _refused_params(binding):
            try:
                await client.call(binding.method, params)
            except MCPError as error:
                if (fault := self.witness.take_fault()) and error.code != INVALID_PARAMS:
                    problem = f"crashes on the params {params} of {binding.method} ({fault})"
                    self.witness.found(Finding("params", f"{problem}. In a validator, raise ValueError"))
                    return


def _refused_params(binding: MethodBinding) -> Iterator[dict[str, Any]]:
    """Only params that fail validation: the method itself, which may delete something, never runs."""
    names = [it.alias or name for name, it in binding.params_type.model_fields.items() if it.alias != "_meta"]
    for params in [{}, *({name: value} for name in names for value in _ODD_VALUES)]:
        if not (_is_valid(binding, params) or _is_valid(binding, {**params, "_meta": {}})):  # As in either era.
            yield params


def _is_valid(binding: MethodBinding, params: dict[str, Any]) -> bool:
    try:
        binding.params_type.model_validate(params, by_name=False)
    except Exception:
        return False
    return True


def _sample_server() -> MCPServer[Any]:
    server: MCPServer[Any] = MCPServer("mcp-ext-check", log_level=None)

    @server.tool()
    async def check_echo(text: str = "") -> str:
        return text

    @server.resource("check://sample")
    @server.prompt()
    async def check_prompt() -> str:
        return "hello"

    @server.completion()  # type: ignore[untyped-decorator, no-untyped-call]
    async def complete(*_: object) -> None:
        """Gives the server a capability that an extension may require."""

    return server
