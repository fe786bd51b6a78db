"""What a running host offers to its extensions."""

from dataclasses import dataclass
from typing import Any

from mcp_ext_core.registry.hooks import Hooks


@dataclass
class HostServices:
    """An extension's `self.host`."""

    _hooks: Hooks

    @property
    def hook(self) -> Any:
        """Calls pluggy hooks by name, such as those that this extension offers to others."""
        return self._hooks.hook
