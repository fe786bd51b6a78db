"""What a check finds."""

import re
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from mcp_ext_core.registry.entry import Entry

Topic = Literal["packaging", "id", "import", "options", "descriptor", "names", "start", "params", "requests", "stop"]
Level = Literal["error", "warning"]


@dataclass(frozen=True)
class Finding:
    topic: Topic
    message: str
    """The fault and its fix, worded to follow the extension's name."""
    level: Level = "error"


def without_disabling(reason: str) -> str:
    """The host tells an operator to turn a faulty extension off, which is no fix for its author."""
    return re.sub(r"(, or run|\. Run): mcp-ext disable \S+", "", reason)


@dataclass
class Report:
    entry: Entry
    findings: list[Finding] = field(default_factory=list)
    claims: list[str] = field(default_factory=list)
    """The names that no other extension may have."""
    metadata_only: bool = False
    """Whether it was left unimported because it is off."""

    def add(self, finding: Finding) -> None:
        if finding not in self.findings:  # Both eras usually show the same fault.
            self.findings.append(finding)

    def __str__(self) -> str:
        lines = [f"  {finding.level} ({finding.topic}): It {finding.message}" for finding in self.findings]
        return "\n".join([f"{self.entry}:{'' if lines else ' ok'}", *lines])

    def as_json(self) -> dict[str, Any]:
        names = {key: getattr(self.entry, key) for key in ("id", "distribution", "version")}
        return {
            **names,
            "metadata_only": self.metadata_only,
            "findings": [asdict(finding) for finding in self.findings],
        }
