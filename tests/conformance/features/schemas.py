"""Tools whose input schemas must reach the client keyword for keyword."""

from typing import Annotated

from mcp.server.mcpserver.tools import Tool
from pydantic import Field

TEXT = {"type": "string"}
CONTACT = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"$anchor": "addressDef", "type": "object", "properties": {"street": TEXT, "city": TEXT}}},
    "properties": {
        "name": TEXT,
        "address": {"$ref": "#/$defs/address"},
        "contactMethod": {"type": "string", "enum": ["phone", "email"]},
        "phone": TEXT,
        "email": TEXT,
    },
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}


def tools():
    # No signature yields these keywords, so the derived schema is replaced.
    contact = Tool.from_function(json_schema_2020_12_tool).model_copy(update={"parameters": CONTACT})
    return [contact, Tool.from_function(echo_region)]


async def json_schema_2020_12_tool():
    """Tool with JSON Schema 2020-12 features"""
    return "Done"


async def echo_region(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]):
    """Return an argument that the client must repeat in a header."""
    return region
