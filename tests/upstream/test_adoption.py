"""The README's `mcpServers` entry, run as a client would run it. Dependencies come from the package index."""

import json
import os
import re
import sys
from pathlib import Path

from tests.support.environments import ROOT, UV, copy_of_checkout
from tests.support.wire import StdioClient
from tests.upstream.stage import seen


def test_the_entry_of_the_readme_adds_an_extension_and_leaves_the_command_its_own_python(stage):
    blocks = re.findall(r"```json\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    [entry] = [entry for block in blocks for entry in json.loads(block).get("mcpServers", {}).values()]
    clone = copy_of_checkout(stage.folder / "clone")
    prefix = [word.replace("/path/to/mcp-ext", str(clone)) for word in entry["args"][: entry["args"].index("--") + 1]]
    _, _, *puppet = stage.command("old")
    path = os.pathsep.join([str(Path(sys.executable).parent), str(Path(UV).parent), os.environ["PATH"]])
    env = {"PATH": path, "UV_PYTHON": sys.executable, "API_KEY": "from the entry"}

    with StdioClient([entry["command"], *prefix, "python", *puppet], env=env) as client:
        assert "com.example/hello" in client.open()["capabilities"]["extensions"]
        assert client.result("com.example/hello/greet", {"name": "Ada"})["text"] == "Hello, Ada!"
        found = seen(client, ["environment"])
    assert (found["environment"]["API_KEY"], found["prefix"]) == ("from the entry", sys.prefix)
