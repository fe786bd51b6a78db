"""The official npm servers answer the same directly and through the host, which adds hello."""

import base64
import json
import re
import shutil
from contextlib import contextmanager

import pytest

from tests.support import node
from tests.support.hosts import wait_until
from tests.support.sites import importable, install_hello
from tests.support.wire import StdioClient
from tests.upstream.puppet import META
from tests.upstream.stage import ASKABLE, converse, over_http, over_stdio, serving

# server-everything shows some tools only to clients that declare these.
EVERY_CAPABILITY = ASKABLE | {"tasks": {"requests": {"sampling": {"createMessage": {}}, "elicitation": {"create": {}}}}}
EVERYTHING = {
    "echo": {"message": "é\u2028😀"},
    "get-annotated-message": {"messageType": "error", "includeImage": True},
    "get-env": {},
    "get-resource-links": {},
    "get-resource-reference": {},
    "get-structured-content": {"location": "Chicago"},
    "get-sum": {"a": 0.1, "b": 2},
    "get-tiny-image": {},
    "gzip-file-as-resource": {"data": "data:text/plain;base64,SGVsbG8=", "outputType": "resource"},
    "toggle-simulated-logging": {},
    "toggle-subscriber-updates": {},
    "trigger-long-running-operation": {"duration": 0.02, "steps": 2},
    "get-roots-list": {},
    "trigger-elicitation-request": {},
    "trigger-elicitation-request-async": {},
    "trigger-url-elicitation": {"url": "https://example.com/login", "elicitationId": "1"},
    "trigger-sampling-request": {"prompt": "Hi"},
    "trigger-sampling-request-async": {"prompt": "Hi"},
    "simulate-research-query": {"topic": "python", "ambiguous": True},
}
PROMPT_ARGUMENTS = {
    "city": "Oslo",
    "state": "Oslo",
    "department": "Sales",
    "name": "Eve",
    "resourceType": "Text",
    "resourceId": "1",
}
FILESYSTEM = {
    "list_allowed_directories": {},
    "create_directory": {"path": "notes"},
    "write_file": {"path": "notes/a.txt", "content": "one\r\ntwo é\n" * 20_000},
    "edit_file": {"path": "b.txt", "edits": [{"oldText": "before", "newText": "after"}]},
    "move_file": {"source": "b.txt", "destination": "notes/b.txt"},
    "read_file": {"path": "notes/b.txt"},
    "read_text_file": {"path": "notes/a.txt"},
    "read_media_file": {"path": "c.png"},
    "read_multiple_files": {"paths": ["notes/b.txt", "missing.txt", "../outside.txt"]},
    "list_directory": {"path": "."},
    "list_directory_with_sizes": {"path": "notes"},
    "directory_tree": {"path": "."},
    "search_files": {"path": ".", "pattern": "**/*.txt"},
    "get_file_info": {"path": "c.png"},
}
TIMES = re.compile(r"\d?\d:\d\d:\d\d(\\u202f| )?([AP]M)?|\w{3} \w{3} \d\d \d{4}")
ANSWERS = {
    "elicitation/create": {"action": "accept", "content": {"name": "Ada", "interpretation": "snake"}},
    "sampling/createMessage": {"role": "assistant", "model": "m", "content": {"type": "text", "text": "Hello"}},
    "roots/list": {"roots": [{"uri": "file:///work", "name": "work"}]},
}


def demands_task(tool):
    return tool.get("execution", {}).get("taskSupport") == "required"


def tour(client, tools):
    """Use every tool, prompt and resource. Returns the answers, less what the era or the moment decides."""
    answers = {}

    def visit(method, label="", **params):
        reply, _ = converse(client, method, params, answer=lambda question: ANSWERS[question["method"]])
        result = answers[f"{method} {label}"] = reply.get("result") or {"error": reply["error"]}
        for field in ("resultType", "ttlMs", "cacheScope"):
            result.pop(field, None)
        own = (f"{META}serverInfo", f"{META}related-task")
        result["_meta"] = {key: value for key, value in result.get("_meta", {}).items() if key not in own}
        return result

    wait_until(lambda: {tool["name"] for tool in visit("tools/list")["tools"]} == tools.keys())
    for resource in visit("resources/list").get("resources", ()):
        visit("resources/read", resource["uri"], uri=resource["uri"])
    for template in visit("resources/templates/list").get("resourceTemplates", ()):
        [content] = visit("resources/read", template["name"], uri=template["uriTemplate"].format(resourceId=1))[
            "contents"
        ]
        if "blob" in content:
            content["blob"] = base64.b64decode(content["blob"]).decode()
    for prompt in visit("prompts/list").get("prompts", ()):
        arguments = {argument["name"]: PROMPT_ARGUMENTS[argument["name"]] for argument in prompt.get("arguments", ())}
        visit("prompts/get", prompt["name"], name=prompt["name"], arguments=arguments)
    completed = {"type": "ref/prompt", "name": "completable-prompt"}
    visit("completion/complete", ref=completed, argument={"name": "department", "value": "S"})
    demanding = {tool["name"] for tool in answers["tools/list "]["tools"] if demands_task(tool)}
    for name, arguments in tools.items():
        if name in demanding and not client.is_modern:
            task = client.result("tools/call", {"name": name, "arguments": arguments, "task": {}})["task"]
            visit("tasks/result", taskId=task["taskId"])
            answers[f"tools/call {name}"] = answers.pop("tasks/result ")
        else:
            visit("tools/call", name, name=name, arguments=arguments)
        assert answers[f"tools/call {name}"].keys().isdisjoint({"error", "isError"}), answers[f"tools/call {name}"]
    if environment := answers.pop("tools/call get-env", None):
        assert "PATH" in json.loads(environment["content"][0]["text"])
    return json.loads(TIMES.sub("TIME", json.dumps(answers)))


def directly(command, tools, capabilities=None):
    with StdioClient(command, "legacy", capabilities=capabilities) as client:
        try:
            return client.open(), tour(client, tools)
        finally:
            client.process.terminate()  # The timers of server-everything outlast its stdin.


@pytest.fixture(params=["stdio", "http"])
def hosted(request, mode, tmp_path, monkeypatch):
    @contextmanager
    def connected(command, capabilities=None):
        if request.param == "stdio":
            with over_stdio(command, mode, capabilities=capabilities) as client:
                yield client
        else:
            with serving(command) as url, over_http(url, mode, capabilities=capabilities) as client:
                yield client

    with importable(tmp_path / "site", monkeypatch) as site:
        install_hello(site)
        yield connected


def assert_same(client, tools, direct):
    greeting, answers = direct
    kept = {name: value for name, value in greeting["capabilities"].items() if name != "tasks" or not client.is_modern}
    assert client.greeting["capabilities"] == kept | {"extensions": {"com.example/hello": {"version": "1.0.0"}}}
    assert client.greeting.get("instructions") == greeting.get("instructions")
    assert client.result("com.example/hello/greet", {"name": "Ada"})["text"] == "Hello, Ada!"
    assert tour(client, tools) == answers


@pytest.fixture(scope="module")
def everything_directly():
    return directly(node.server_everything(), EVERYTHING, EVERY_CAPABILITY)


def test_server_everything(hosted, everything_directly):
    with hosted(node.server_everything(), EVERY_CAPABILITY) as client:
        assert_same(client, EVERYTHING, everything_directly)


def refill(folder):
    shutil.rmtree(folder)
    folder.mkdir()
    (folder / "b.txt").write_text("before\n")
    (folder / "c.png").write_bytes(bytes(range(256)))
    return node.server_filesystem(folder)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@pytest.fixture(scope="module")
def filesystem_directly(folder):
    return directly(refill(folder), FILESYSTEM)


@pytest.mark.parametrize(("hosted", "mode"), [("stdio", "auto"), ("http", "legacy")], indirect=["hosted"])
def test_server_filesystem(hosted, folder, filesystem_directly):
    with hosted(refill(folder)) as client:
        assert_same(client, FILESYSTEM, filesystem_directly)
