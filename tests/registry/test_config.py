import pytest

from mcp_ext_core import Host, HostError
from tests.registry.views import advertised, entries, statuses
from tests.support.sites import install_plugin

A = '[extensions."com.example/a"]\n'


@pytest.fixture(autouse=True)
def _echoing_extension(site):
    install_plugin(site, "com.example/a", "text: str = ''\nsize: int = 0\ndef settings(self): return dict(self)")


async def options(path):
    return (await advertised(Host(config=path)))["a"]


def test_the_file_is_named_and_never_searched_for(config, monkeypatch):
    path = config(A + "enabled = false")
    monkeypatch.chdir(path.parent)
    assert statuses() == {"a": "enabled"}
    monkeypatch.setenv("MCP_EXT_CONFIG", path.name)
    assert statuses() == {"a": "disabled"}
    (other := path.with_name("other.toml")).touch()
    assert statuses(other) == {"a": "enabled"}


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
async def test_a_file_saved_on_another_system_is_read_as_meant(config, line_end):
    text = f'# café\n{A}text = """grüß\ndich"""\n'.replace("\n", line_end)
    assert (await options(config(text.encode("utf-8-sig"))))["text"] == "grüß\ndich"


async def test_variables_are_read_once_and_can_be_escaped(config, monkeypatch):
    monkeypatch.setenv("WORD", "${SIZE}")
    monkeypatch.setenv("SIZE", "7")
    path = config(A + 'text = "${WORD} $${WORD} $${X:-y} $WORD $$"\nsize = "${SIZE}"')
    assert await options(path) == {"text": "${SIZE} ${WORD} ${X:-y} $WORD $$", "size": 7}


async def test_an_unset_variable_is_an_error_only_where_it_is_needed(config):
    path = config(A + 'text = "${NOT_SET_ANYWHERE}"')
    assert await advertised(Host(config=path, disable=["a"])) == {}
    with pytest.raises(HostError, match="NOT_SET_ANYWHERE is not set"):
        await options(path)


@pytest.mark.parametrize("reference", ["${MY-SECRET}", "${ SECRET }", "${SECRET:-x}", "${SECRET", "${}"])
async def test_a_mistyped_variable_does_not_become_the_value(config, reference):
    with pytest.raises(HostError, match=r"as in \$\{NAME\}"):
        await options(config(A + f'text = "{reference}"'))


async def test_a_wrong_value_is_not_repeated(config):
    with pytest.raises(HostError, match="size: Input should be a valid integer") as raised:
        await options(config(A + 'size = "hunter2"'))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "meant"),
    [(A + "txt = 'x'", "text"), (A + "enable = false", "enabled"), ("[limits]\ndrian = 1", "drain")],
)
async def test_an_unknown_option_suggests_the_nearest_key(config, text, meant):
    with pytest.raises(HostError, match=f"Did you mean '{meant}'"):
        await options(config(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[extension]", "Did you mean 'extensions'"),
        ('only = "com.example/a"', "only must be a list"),
        ('only = ["a"]', 'Write "com.example/a"'),
        ('order = ["tasks"]', 'Write "io.modelcontextprotocol/tasks"'),
        ("[extensions.a]", 'Write "com.example/a"'),
        ("[extensions.com.example/a]", "need straight quotes"),
        ('[extensions]\n"com.example/a" = true', "must be a table"),
        ("[[extensions]]", "must be a table"),
        (A + 'enabled = "false"', "true or false, without quotes"),
        (A + "text = 'a'\ntext = 'b'\n", "line 3"),
        (A + "text\xa0= 'a'", "no-break spaces"),
        (A.encode("utf-16"), "Save it as UTF-8"),
        pytest.param("[limits]\n" + "a." * 2000 + "a = 1", "more than 64 deep", id="a deep key"),
        pytest.param(A + "text = " + "[" * 100 + "]" * 100, "more than 64 deep", id="a deep list"),
    ],
)
def test_a_wrong_file_is_refused_with_its_path_and_the_fix(config, text, message):
    with pytest.raises(HostError) as raised:
        entries(path := config(text))
    assert message in str(raised.value)
    assert str(path) in str(raised.value)


@pytest.mark.parametrize("name", ["missing.toml", "site"])
def test_a_file_that_cannot_be_read_is_an_error(tmp_path, name):
    with pytest.raises(HostError, match=f"Cannot read .*{name}"):
        entries(tmp_path / name)
