"""Views as people configure and save them."""

import pytest

from mcp_ext_core import HostError, connect
from mcp_ext_plugins.apps import Apps, AppsClient
from tests.backends import servers
from tests.support.hosts import calculator, config_file, hosting

SECTION = '[extensions."io.modelcontextprotocol/ui"]\n'


async def view_from(host):
    async with connect(host, AppsClient()) as client:
        apps = client.extension(AppsClient)
        [tool] = await apps.tools_for("model")
        return await apps.view_of(tool)


async def test_every_option_of_a_view_reaches_the_client(page):
    options = """
        [extensions."io.modelcontextprotocol/ui".views.add]
        file = "view.html"
        csp.connect_domains = ["https://api.example.com/", "wss://*.example.com:8443"]
        csp.resource_domains = ["https://cdn.example.com"]
        csp.frame_domains = ["https://maps.example.com"]
        csp.base_uri_domains = ["http://localhost:*"]
        permissions = ["camera", "clipboard_write"]
        domain = "sums.example.com"
        prefers_border = false
        available_display_modes = ["inline", "pip"]
        preferred_display_mode = "pip"
    """
    view = await view_from(hosting(target=calculator(), config=config_file(page.parent, options)))
    assert view.ui == {
        "csp": {
            "connectDomains": ["https://api.example.com", "wss://*.example.com:8443"],
            "resourceDomains": ["https://cdn.example.com"],
            "frameDomains": ["https://maps.example.com"],
            "baseUriDomains": ["http://localhost:*"],
        },
        "permissions": {"camera": {}, "clipboardWrite": {}},
        "domain": "sums.example.com",
        "prefersBorder": False,
        "availableDisplayModes": ["inline", "pip"],
        "preferredDisplayMode": "pip",
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_file_is_the_same_however_it_was_saved_and_asks_for_nothing(page, encoding):
    html = page.read_text(encoding="utf-8")
    page.write_text(html, encoding=encoding, newline="\r\n")
    view = await view_from(hosting(Apps(views={"add": page}), target=calculator()))
    assert (view.html, view.ui) == (html, {})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ('views.add = "gone.html"', r"views.add: cannot read .*gone.html: No such file"),
        ('views.add = "."', "Is a directory"),
        ('views.add = "empty.html"', "empty.html is empty"),
        ('views.add = "latin.html"', "latin.html is not UTF-8"),
        ('views.ad = "view.html"', "`views` names the tool 'ad'.* Did you mean 'add'"),
        ('visibility.sub = ["app"]', "`visibility` names the tool 'sub'"),
        ('visibility.add = ["user"]', "'model' or 'app'"),
        ("visibility.add = []", "at least 1 item"),
        ('views.add = { file = "view.html", csp.connectDomains = [] }', "Did you mean 'connect_domains'"),
        ('views.add = { file = "view.html", csp.frame_domains = ["https://a.example; img-src *"] }', "not an origin"),
        ('views.add = { file = "view.html", csp.frame_domains = ["a.example"] }', "not an origin"),
        ('views.add = { file = "view.html", permissions = ["usb"] }', "'camera', 'microphone'"),
        (
            'views.add = { file = "view.html", available_display_modes = ["inline"], preferred_display_mode = "pip" }',
            "add 'pip' to available_display_modes",
        ),
    ],
)
async def test_a_wrong_option_stops_the_start_with_the_cause(page, options, message):
    page.with_name("empty.html").touch()
    page.with_name("latin.html").write_bytes("<p>Café</p>".encode("latin-1"))
    with pytest.raises(HostError, match=message):
        await view_from(hosting(target=calculator(), config=config_file(page.parent, SECTION + options)))


async def test_an_unknown_tool_of_fastmcp_stops_the_start(page):
    with pytest.raises(HostError, match="Did you mean 'own'"):
        await view_from(hosting(Apps(views={"owm": page}), target=servers.fastmcp()))


async def test_where_only_a_request_can_tell_an_unknown_tool_is_logged_once(page, caplog):
    async with connect(hosting(Apps(views={"own": page, "owm": page}), target=servers.low_level())) as client:
        for _ in range(2):
            await client.call("tools/list")
    [record] = caplog.records
    assert record.levelname == "ERROR"
    assert "names the tool 'owm', which the server does not list. Did you mean 'own'?" in record.message


async def test_a_tool_that_appears_later_gets_its_view(page):
    server = calculator()
    async with connect(hosting(Apps(views={"a/b c": page}, check_tools=False), target=server), AppsClient()) as client:
        server.add_tool(lambda: "late", name="a/b c")
        apps = client.extension(AppsClient)
        assert [bool(await apps.view_of(tool)) for tool in await apps.tools_for("model")] == [False, True]
