"""What the registry knows of an extension without importing it."""

from dataclasses import dataclass, replace
from typing import Literal

from mcp_ext_core.registry.ids import normalize

Status = Literal["enabled", "disabled", "invalid", "conflict", "incompatible", "failed"]


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One extension, and whether it is on."""

    id: str
    status: Status = "enabled"
    distribution: str | None = None
    version: str | None = None
    reason: str | None = None
    """Why it is not enabled, worded to follow the extension's name."""
    entry_point: str | None = None
    """The `module:attribute` that it is loaded from."""
    summary: str | None = None
    critical: bool = False
    bundled: bool = False
    named: bool = False
    """Whether the user asked for it, as opposed to just installing it."""

    def __str__(self) -> str:
        origin = " ".join(filter(None, (self.distribution, self.version)))
        return f"{self.id} ({origin})" if origin else self.id

    @property
    def required(self) -> bool:
        """Whether the host must not start without it."""
        return self.status != "disabled" and (self.named or self.critical)

    @property
    def disable_command(self) -> str:
        return f"mcp-ext disable {self.id}"


def left_out(entry: Entry, status: Status, reason: str) -> Entry:
    return replace(entry, status=status, reason=reason)


def is_from(entry: Entry, distribution: str | None) -> bool:
    return normalize(entry.distribution or "") == normalize(distribution or "")


def module_of(entry: Entry) -> str:
    return (entry.entry_point or "").partition(":")[0].strip()


def as_listed(entry: Entry) -> dict[str, str | None]:
    """Its object in `mcp-ext list --json`."""
    return {key: getattr(entry, key) for key in ("id", "status", "distribution", "version", "reason")}
