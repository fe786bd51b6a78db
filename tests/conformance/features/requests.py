"""Tools that send the client a request in the middle of a call, as servers do up to 2025-11-25."""

import json

from mcp.server.mcpserver import Context
from mcp_types import SamplingMessage, TextContent

ACCOUNT = {
    "username": {"type": "string", "description": "User's response"},
    "email": {"type": "string", "description": "User's email address"},
}
DEFAULTS = {
    "name": {"type": "string", "default": "John Doe"},
    "age": {"type": "integer", "default": 30},
    "score": {"type": "number", "default": 95.5},
    "status": {"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
    "verified": {"type": "boolean", "default": True},
}
UNTITLED = {"type": "string", "enum": ["option1", "option2", "option3"]}
TITLED = [{"const": f"value{number}", "title": f"Choice {number}"} for number in (1, 2, 3)]
ENUMS = {
    "untitledSingle": UNTITLED,
    "titledSingle": {"type": "string", "oneOf": TITLED},
    "legacyEnum": {"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
    "untitledMulti": {"type": "array", "items": UNTITLED},
    "titledMulti": {"type": "array", "items": {"anyOf": TITLED}},
}


def register(server):
    @server.tool()
    async def test_sampling(prompt: str, ctx: Context):
        """Ask the client's model."""
        message = SamplingMessage(role="user", content=TextContent(text=prompt))
        answer = await ctx.session.create_message([message], max_tokens=100, related_request_id=ctx.request_id)
        return f"LLM response: {answer.content.text}"

    @server.tool()
    async def test_elicitation(message: str, ctx: Context):
        """Ask the user for their account."""
        return f"User response: {await elicit(ctx, message, ACCOUNT, required=list(ACCOUNT))}"

    @server.tool()
    async def test_elicitation_sep1034_defaults(ctx: Context):
        """Show a form with a default for each primitive type."""
        return f"Elicitation completed: {await elicit(ctx, 'Check your profile', DEFAULTS)}"

    @server.tool()
    async def test_elicitation_sep1330_enums(ctx: Context):
        """Show a form with each kind of enum."""
        return f"Elicitation completed: {await elicit(ctx, 'Choose', ENUMS)}"


async def elicit(ctx, message, properties, **keywords):
    schema = {"type": "object", "properties": properties, **keywords}
    answer = await ctx.session.elicit_form(message, schema, related_request_id=ctx.request_id)
    return f"action={answer.action}, content={json.dumps(answer.content)}"
