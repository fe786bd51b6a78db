"""Requests that Apps and Skills do not touch, beside the same host without the two."""

from dataclasses import replace
from pathlib import Path

from ..calls import ADD
from ..measures import rate
from ..programs import PORT, SERVERS, ours
from ..rows import Row, in_both_eras

CONFIG = Path(__file__).parents[2] / "apps" / "benchmark.toml"
BOTH = ("io.modelcontextprotocol/ui", "io.modelcontextprotocol/skills")
WITHIN_NOISE = 0.95


def with_and_without(*arguments):
    serve = ("serve", SERVERS / "server.py", *arguments)
    return ours(*serve, "--config", CONFIG, mentions=BOTH), replace(ours(*serve), name="mcp-ext without them")


ROWS = in_both_eras(
    Row("Apps and Skills on, other tool, stdio", rate(ADD), *with_and_without(), WITHIN_NOISE),
    Row("Apps and Skills on, other tool, 64 pipelined", rate(ADD, 64), *with_and_without(), WITHIN_NOISE),
    Row("Apps and Skills on, other tool, HTTP", rate(ADD, 16), *with_and_without("--http", PORT), WITHIN_NOISE),
)
