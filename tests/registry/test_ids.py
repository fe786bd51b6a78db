import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from mcp.server.extension import validate_extension_identifier

from mcp_ext_core import is_valid_extension_id
from tests.registry.views import entries
from tests.support.sites import install

parts = st.text("aZ0-_.", max_size=4) | st.text("ab1-./ä\n ٣", max_size=4) | st.sampled_from(["com", "a-b", "x9"])
near_ids = st.builds("{}/{}".format, st.lists(parts, max_size=3).map(".".join), parts)


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(near_ids | st.text(max_size=6) | st.none() | st.binary(max_size=3))
@example("com.example/hello")
@example("com.example/hello\n")
@example("a/0")
def test_ids_are_those_that_the_sdk_accepts(identifier):
    try:
        validate_extension_identifier(identifier, owner="Test")
    except TypeError:
        assert not is_valid_extension_id(identifier)
    else:
        assert is_valid_extension_id(identifier)


@pytest.mark.parametrize(
    ("identifier", "rule"),
    [
        ("hello", "needs a reverse-domain prefix"),
        ("com.example/", "needs a name after the slash"),
        ("com..example/x", "no label of the prefix may be empty"),
        ("-a.b/x", "'-a' must start with a letter"),
        ("com.example/a/b", "only one slash"),
        ("com.exämple/x", "only ASCII"),
        ("com.example/x-", "'x-' must start and end with a letter or digit"),
    ],
)
def test_an_entry_point_that_is_no_id_is_invalid_with_the_rule_and_the_line_to_write(site, identifier, rule):
    install(site, identifier, "", name="bad-ext")
    [entry] = entries()
    assert (entry.id, entry.status) == (identifier, "invalid")
    assert rule in entry.reason
    assert '[project.entry-points."mcp.extensions"], write: "com.example/' in entry.reason
    assert '= "bad_ext:Plugin"' in entry.reason
