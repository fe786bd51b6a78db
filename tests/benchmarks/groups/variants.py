"""A call to a variant in the host's process, beside FastMCP's `mount` and beside the host without variants."""

from dataclasses import replace

from ..calls import ADD
from ..measures import Measure
from ..programs import SERVERS, Program, peer
from ..rows import Row, in_both_eras

MOUNT = peer("FastMCP mount", "fastmcp_mount.py")
PLAIN = Program("mcp-ext without variants", [SERVERS / "variants.py", "0"])


def with_variants(count):
    return Program("mcp-ext", [SERVERS / "variants.py", str(count)], mentions=(f"'v{count - 1}'",))


def rate_of_second_variant(in_flight):
    """Each side is asked for the same tool in its own way."""

    def sample(lab, program, era):
        naming = {"name": "v1_add"} if program is MOUNT else {"_meta": {"io.modelcontextprotocol/server-variant": "v1"}}
        call = ADD if program is PLAIN else replace(ADD, params=ADD.params | naming)
        return lab.client(program, era).rate(call, in_flight, lab.seconds)

    return Measure(sample, "/s", more_is_better=True)


ROWS = in_both_eras(
    Row("Variant call, one at a time", rate_of_second_variant(1), with_variants(2), MOUNT, 4),
    Row("Variant call, 64 pipelined", rate_of_second_variant(64), with_variants(2), MOUNT, 4),
    Row("Variant call, 2 variants beside none", rate_of_second_variant(1), with_variants(2), PLAIN, 0.85),
    Row("Variant call, 200 variants beside none", rate_of_second_variant(1), with_variants(200), PLAIN, 0.85),
)
