"""For tests and checks: a host and a client that the user's settings and other installed extensions do not reach."""

from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import Any

from mcp.client.extension import ClientExtension
from mcp.server import Extension

from mcp_ext_core.client import Client, connect
from mcp_ext_core.host import Host
from mcp_ext_core.registry.config import Config, ConfigPath

MODES = {"2026": "auto", "2025": "legacy"}
"""The client's mode for each protocol era."""


def connect_isolated(
    *extensions: Extension | ClientExtension | str,
    target: Any = None,
    config: ConfigPath = None,
    declare: bool = True,
    **options: Any,
) -> AbstractAsyncContextManager[Client]:
    settings = replace(Config.load(config) if config else Config(), isolated=True)
    named = [item for item in extensions if isinstance(item, str)]
    halves = {item.identifier: item for item in extensions if isinstance(item, ClientExtension)}
    host = Host(target, config=settings, enable=named)
    for extension in extensions:
        if not isinstance(extension, str | ClientExtension):
            host.install(extension)
            if declare and extension.identifier not in halves and (half := getattr(extension, "client", None)):
                halves[extension.identifier] = half()
    if not declare:
        return connect(host, config=Config(isolated=True), **options)
    return connect(host, *halves.values(), config=settings, enable=named, **options)
