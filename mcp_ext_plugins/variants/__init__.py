"""Server variants (SEP-2053): several faces of a server behind one endpoint."""

from mcp_ext_plugins.variants.client.half import VariantsClient
from mcp_ext_plugins.variants.client.selector import VariantError, VariantWarning
from mcp_ext_plugins.variants.extension import Variants
from mcp_ext_plugins.variants.face import active_variant
from mcp_ext_plugins.variants.protocol import META_KEY, Deprecation, VariantHints
from mcp_ext_plugins.variants.ranking import rank_by_hints
from mcp_ext_plugins.variants.variant import Variant

__all__ = [
    "META_KEY",
    "Deprecation",
    "Variant",
    "VariantError",
    "VariantHints",
    "VariantWarning",
    "Variants",
    "VariantsClient",
    "active_variant",
    "rank_by_hints",
]
