import json
import sys
from pathlib import Path

from tests.support.wire import StdioClient


def test_spans_name_the_extension_and_join_the_clients_trace(mode):
    requests = {
        "own": ("tools/call", {"name": "own"}),
        "added": ("tools/call", {"name": "added"}),
        "fail": ("com.example/inner/fail", {"password": "hunter2"}),
    }
    traces = {name: f"{number:032x}" for number, name in enumerate(requests, start=1)}
    with StdioClient([sys.executable, Path(__file__).with_name("traced.py")], mode) as client:
        client.open()
        for name, (method, params) in requests.items():
            client.request(method, params | {"_meta": {"traceparent": f"00-{traces[name]}-{'1' * 16}-01"}})
    spans = [json.loads(line) for line in client.stderr().splitlines() if line.startswith('{"name"')]

    def ours(name):
        """Outermost first."""
        in_trace = [span for span in reversed(spans) if span["context"]["trace_id"] == f"0x{traces[name]}"]
        return [span for span in in_trace if "mcp.extension.id" in span["attributes"]]

    def roles(name):
        return [
            (span["attributes"]["mcp.extension.id"], span["attributes"]["mcp.extension.role"]) for span in ours(name)
        ]

    assert roles("own") == [("com.example/outer", "front"), ("com.example/inner", "guard")]
    assert roles("added") == [*roles("own"), ("com.example/inner", "handler")]
    (failed,) = ours("fail")
    assert (failed["name"], failed["status"]) == ("com.example/inner com.example/inner/fail", {"status_code": "ERROR"})
    assert "hunter2" not in json.dumps(spans)
