"""Tools, resources and prompts that answer at once, with every kind of content."""

import base64
import io
import json
import wave

from mcp.server.mcpserver import Audio, Image, UserMessage
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import Completion, EmbeddedResource, TextResourceContents

PIXEL = base64.b64decode("iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==")


def register(server):
    register_tools(server)
    register_resources(server)
    register_prompts(server)


def register_tools(server):
    @server.tool()
    async def test_simple_text():
        """Return text."""
        return "This is a simple text response for testing."

    @server.tool()
    async def test_image_content():
        """Return an image."""
        return Image(data=PIXEL, format="png")

    @server.tool()
    async def test_audio_content():
        """Return a sound."""
        return Audio(data=silence(), format="wav")

    @server.tool()
    async def test_embedded_resource():
        """Return a resource."""
        return embedded("test://embedded-resource", "This is an embedded resource content.")

    @server.tool()
    async def test_multiple_content_types():
        """Return text, an image and a resource."""
        resource = embedded("test://mixed-content-resource", '{"test":"data","value":123}', "application/json")
        return ["Multiple content types test:", Image(data=PIXEL, format="png"), resource]

    @server.tool()
    async def test_error_handling():
        """Fail."""
        raise ToolError("This tool intentionally returns an error for testing")


def register_resources(server):
    @server.resource("test://static-text", mime_type="text/plain")
    async def static_text():
        """Some text."""
        return "This is the content of the static text resource."

    @server.resource("test://static-binary", mime_type="image/png")
    async def static_binary():
        """An image."""
        return PIXEL

    @server.resource("test://template/{id}/data", mime_type="application/json")
    async def data(id: str):  # noqa: A002
        """The data for one ID."""
        return json.dumps({"id": id, "templateTest": True, "data": f"Data for ID: {id}"})


def register_prompts(server):
    @server.prompt()
    async def test_simple_prompt():
        """A fixed text."""
        return "This is a simple prompt for testing."

    @server.prompt()
    async def test_prompt_with_arguments(arg1: str, arg2: str):
        """A text that quotes its arguments."""
        return f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'"

    @server.prompt()
    async def test_prompt_with_embedded_resource(resourceUri: str):  # noqa: N803
        """A resource and a text."""
        resource = embedded(resourceUri, "Embedded resource content for testing.")
        return [UserMessage(resource), UserMessage("Please process the embedded resource above.")]

    @server.prompt()
    async def test_prompt_with_image():
        """An image and a text."""
        image = Image(data=PIXEL, format="png").to_image_content()
        return [UserMessage(image), UserMessage("Please analyze the image above.")]

    @server.completion()
    async def complete(ref, argument, context):
        return Completion(values=[word for word in ("paris", "park", "party") if word.startswith(argument.value)])


def embedded(uri, text, mime_type="text/plain"):
    return EmbeddedResource(resource=TextResourceContents(uri=uri, text=text, mime_type=mime_type))


def silence():
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setnchannels(1)
        sound.setsampwidth(2)
        sound.setframerate(8000)
        sound.writeframes(bytes(16))
    return file.getvalue()
