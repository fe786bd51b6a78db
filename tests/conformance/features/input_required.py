"""Tools and a prompt that ask by returning `input_required`, as servers do from 2026-07-28."""

from typing import Annotated

from mcp.server.mcpserver import Context, Resolve, Sample
from mcp_types import (
    CreateMessageRequest,
    CreateMessageRequestParams,
    CreateMessageResult,
    ElicitRequest,
    ElicitRequestFormParams,
    ElicitResult,
    InputRequiredResult,
    ListRootsRequest,
    ListRootsResult,
    SamplingMessage,
    TextContent,
)


def form(message, field, kind="string"):
    schema = {"type": "object", "properties": {field: {"type": kind}}, "required": [field]}
    return ElicitRequest(params=ElicitRequestFormParams(message=message, requested_schema=schema))


def question(text, max_tokens=100):
    message = SamplingMessage(role="user", content=TextContent(text=text))
    return CreateMessageRequest(params=CreateMessageRequestParams(messages=[message], max_tokens=max_tokens))


NAME = form("What is your name?", "name")
CONFIRM = form("Please confirm", "ok", "boolean")
CAPITAL = question("What is the capital of France?")
ROOTS = ListRootsRequest()
ANSWER_TYPES = {
    ElicitRequest: ElicitResult,
    CreateMessageRequest: CreateMessageResult,
    ListRootsRequest: ListRootsResult,
}


def ask(ctx, state=None, **requests):
    """The result that asks for `requests`, or None once the client has answered them all and echoed `state`."""
    answers = ctx.input_responses or {}
    answered = all(isinstance(answers.get(key), ANSWER_TYPES[type(request)]) for key, request in requests.items())
    if answered and ctx.request_state == state:
        return None
    return InputRequiredResult(input_requests=requests, request_state=state)


def entered(ctx, key, field):
    return (ctx.input_responses[key].content or {}).get(field)


def sample_capital():
    return Sample(CAPITAL.params.messages, max_tokens=100)


def register(server):
    @server.tool()
    @server.tool("test_streaming_elicitation")
    async def test_input_required_result_elicitation(ctx: Context):
        """Ask for the user's name."""
        return ask(ctx, user_name=NAME) or f"Hello, {entered(ctx, 'user_name', 'name')}!"

    @server.tool()
    async def test_input_required_result_sampling(ctx: Context):
        """Ask the client's model."""
        return ask(ctx, capital_question=CAPITAL) or ctx.input_responses["capital_question"].content

    @server.tool()
    async def test_input_required_result_list_roots(ctx: Context):
        """Ask for the client's roots."""
        return ask(ctx, client_roots=ROOTS) or [str(root.uri) for root in ctx.input_responses["client_roots"].roots]

    @server.tool()
    @server.tool("test_input_required_result_tampered_state")
    async def test_input_required_result_request_state(ctx: Context):
        """Ask for confirmation, with a state that the SDK seals."""
        return ask(ctx, "asked", confirm=CONFIRM) or "state-ok"

    @server.tool()
    async def test_input_required_result_multiple_inputs(ctx: Context):
        """Ask for three things at once."""
        greeting = question("Generate a greeting", max_tokens=50)
        return ask(ctx, "asked", user_name=NAME, greeting=greeting, client_roots=ROOTS) or "All three arrived"

    @server.tool()
    async def test_input_required_result_multi_round(ctx: Context):
        """Ask for a name, then for a color."""
        if ctx.request_state != "second" and (first := ask(ctx, "first", step1=NAME)):
            return first
        color = form("What is your favorite color?", "color")
        return ask(ctx, "second", step2=color) or f"You like {entered(ctx, 'step2', 'color')}"

    @server.tool()
    async def test_input_required_result_capabilities(ctx: Context):
        """Ask for one thing of each kind that the client declared."""
        kinds = {"elicitation": NAME, "sampling": CAPITAL, "roots": ROOTS}
        declared = {kind: request for kind, request in kinds.items() if getattr(ctx.client_capabilities, kind, None)}
        return ask(ctx, **declared) or "Done"

    @server.tool()
    async def test_missing_capability(answer: Annotated[CreateMessageResult, Resolve(sample_capital)]):
        """Need sampling, so that the SDK refuses a client without it."""
        return answer.content

    @server.prompt()
    async def test_input_required_result_prompt(ctx: Context):
        """A prompt that asks for its context."""
        context = form("What context should the prompt use?", "context")
        return ask(ctx, user_context=context) or f"Context: {entered(ctx, 'user_context', 'context')}"
