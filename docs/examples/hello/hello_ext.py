from mcp_ext_core import Extension, method


class Hello(Extension):
    """Greets the caller."""

    identifier = "com.example/hello"
    greeting: str = "Hello"

    @method("com.example/hello/greet")
    async def greet(self, name: str) -> dict[str, str]:
        """Greet someone by name."""
        return {"text": f"{self.greeting}, {name}!"}
