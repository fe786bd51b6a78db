"""Skills (SEP-2640): folders of instructions for a model, served as resources."""

from mcp.extensions.skills.client import SkillsClientExtension as SkillsClient
from mcp.extensions.skills.client import SkillVerificationError

from mcp_ext_plugins.skills.extension import Skills

__all__ = ["SkillVerificationError", "Skills", "SkillsClient"]
