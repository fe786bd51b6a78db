import asyncio
import json
from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcp_ext_core.transports import wire
from mcp_ext_core.transports.lines import LineReader, LineTooLongError

LIMIT = 8
quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=5)
ids = st.integers(-(2**53), 2**53) | st.text()
objects = st.dictionaries(st.text(), values, max_size=3)
fields = {"jsonrpc": st.just("2.0"), "id": ids, "method": st.text(), "params": objects, "result": objects}


async def read_all(chunks):
    reader, lines = LineReader(LIMIT), []
    reader.connection_made(Mock())
    for chunk in chunks:
        reader.data_received(chunk)
    reader.connection_lost(None)
    while True:
        try:
            if (line := await reader.read()) is None:
                return lines
            lines.append(line)
        except LineTooLongError:
            lines.append("too long")


@quick
@given(st.lists(st.lists(st.sampled_from(b"ab \r\n\xff"), min_size=1, max_size=20).map(bytes), max_size=8))
def test_lines_do_not_depend_on_how_the_bytes_arrive(chunks):
    lines = b"".join(chunks).split(b"\n")
    expected = ["too long" if len(line) > LIMIT else line for line in lines if len(line) > LIMIT or line.strip()]
    assert asyncio.run(read_all(chunks)) == expected


@quick
@given(st.fixed_dictionaries({name: fields[name] for name in ("jsonrpc", "method", "params")}, optional={"id": ids}))
def test_a_message_survives_decoding_and_encoding_on_one_line(message):
    encoded = wire.encode(wire.decode(json.dumps(message).encode()))
    assert b"\n" not in encoded
    assert json.loads(encoded) == message


near_misses = st.fixed_dictionaries(
    {}, optional={name: good | values for name, good in fields.items()} | {"error": values}
)


@quick
@given(st.binary() | (values | near_misses).map(lambda value: json.dumps(value).encode()))
def test_any_bytes_are_a_message_or_get_an_error_that_can_be_sent(data):
    try:
        sent = json.loads(wire.encode(wire.decode(data)))
    except wire.MalformedError as error:
        sent = json.loads(wire.encode(error.reply))
        assert sent["error"]["code"] in (-32700, -32600)
    assert sent["jsonrpc"] == "2.0"


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32"])
def test_other_encodings_are_not_guessed_at(encoding):
    with pytest.raises(wire.MalformedError) as caught:
        wire.decode('{"jsonrpc": "2.0", "id": 1, "method": "ping"}'.encode(encoding))
    assert (caught.value.reply.id, caught.value.reply.error.code) == (None, -32700)
