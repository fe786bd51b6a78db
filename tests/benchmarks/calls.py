"""The requests that rows send, each with the test of its result."""

from .driver.wire import Call
from .servers.data import FEW, LARGE_LINES, LINE, MANY


def tool(name, text, /, *, progress=False, **arguments):
    params = {"name": name, "arguments": arguments}
    return Call("tools/call", params, lambda result: text in (None, result["content"][0]["text"]), progress)


ADD = tool("add", "5", a=2, b=3)
ADD_SYNC = tool("add_sync", "5", a=2, b=3)
LARGE = tool("large", LINE * LARGE_LINES)
LARGE_ARGUMENT = tool("length", str(len(LINE) * LARGE_LINES), text=LINE * LARGE_LINES)
PROGRESS = tool("work", "done", progress=True)
HOLD = tool("hold", "done", progress=True)
RELEASE = tool("release", "done")
STACK = tool("stack", None)
GREET = Call("com.example/e00/greet", {"name": "Ada"}, lambda result: result["text"] == "Hello, Ada!")
LIST_FEW = Call("tools/list", {}, lambda result: len(result["tools"]) == FEW)
LIST_MANY = Call("tools/list", {}, lambda result: len(result["tools"]) == MANY)
