"""The server half. The protocol is the SDK's; which files may be served is decided in `folders`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from mcp.extensions.skills import server as sdk
from mcp.extensions.skills.client import SkillsClientExtension
from mcp.extensions.skills.types import EXTENSION_ID, MAX_RESOURCES_PER_SKILL, MAX_TOTAL_SIZE
from mcp.server.extension import MethodBinding, ResourceBinding
from pydantic import ByteSize, Field, PositiveInt, PrivateAttr, model_validator

from mcp_ext_core import Extension
from mcp_ext_plugins.skills.folders import SkillFolders


class Skills(Extension):
    """Serves folders of skills."""

    identifier = EXTENSION_ID
    client = SkillsClientExtension

    directories: list[Path] = Field(min_length=1)
    """Each is one skill, or holds skills at any depth."""
    max_files: PositiveInt = MAX_RESOURCES_PER_SKILL
    """In one skill. Clients may refuse more than the default."""
    max_size: ByteSize = ByteSize(MAX_TOTAL_SIZE)
    """Of one skill's files together. Clients may refuse more than the default."""

    _served: sdk.Skills = PrivateAttr()

    @model_validator(mode="after")
    def _read_once(self) -> Self:
        """Requests are answered from memory, so none can reach the disk, and a file always matches its digest."""
        try:
            self._served = sdk.Skills(SkillFolders(self.directories, self.max_files, self.max_size).read())
        except OSError as error:
            raise ValueError(f"cannot read {error.filename}: {error.strerror}. Correct `directories`") from None
        return self

    def settings(self) -> dict[str, Any]:
        return self._served.settings()

    def methods(self) -> Sequence[MethodBinding]:
        return [*super().methods(), *self._served.methods()]

    def resources(self) -> Sequence[ResourceBinding]:
        return self._served.resources()
