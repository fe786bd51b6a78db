"""The tool names in `tool_scopes` and `views` are checked against every variant."""

import sys

import pytest

from mcp_ext_core import connect
from mcp_ext_plugins.apps import Apps
from mcp_ext_plugins.variants import Variants
from tests.auth.bank import bank
from tests.auth.setting import enterprise, protected
from tests.deployment.company import EXAMPLES
from tests.support.hosts import calculator, hosting, wait_until
from tests.support.identity_provider import identity_provider
from tests.support.wire import HttpClient


@pytest.fixture(scope="module")
def provider():
    with identity_provider() as provider:
        yield provider


def variants(second):
    return Variants(variants=[{"id": "usual", "description": ""}, {"id": "other", "description": "", "target": second}])


def health_of(url):
    with HttpClient(url) as wire:
        return wire.http("GET", path="/health").status


def test_a_scope_for_a_tool_of_no_variant_stops_the_serving(provider, caplog):
    scopes = {"add": ["math"], "pay": ["pay"], "pya": ["pay"]}
    with protected(enterprise(provider, tool_scopes=scopes), variants(bank()), target=calculator()) as url:
        wait_until(lambda: health_of(url) == 503)
    assert "'pya', which the server does not list. Did you mean 'pay'?" in caplog.text


def test_a_variant_that_is_down_does_not_take_the_others_with_it(provider, caplog):
    down = variants([sys.executable, "-c", ""])
    with protected(enterprise(provider, tool_scopes={"pay": ["pay"]}), down, target=calculator()) as url:
        wait_until(lambda: "tool_scopes are not checked" in caplog.text)
        assert health_of(url) == 200


async def test_only_a_view_for_a_tool_of_no_variant_is_reported(mode, caplog):
    apps = Apps(views=dict.fromkeys(["add", "pay", "pya"], EXAMPLES / "deployment" / "sales.html"))
    async with connect(hosting(apps, variants(bank()), target=calculator()), mode=mode) as client:
        await client.list_tools()
    [complaint] = [message for message in caplog.messages if "does not list" in message]
    assert "'pya'" in complaint
