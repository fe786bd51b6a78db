import re
from pathlib import Path

import pytest

from mcp_ext_core import Host, HostError, hookimpl
from mcp_ext_core.registry.hooks import Hookspecs
from tests.registry.views import advertised, call
from tests.support.sites import imported, install_plugin

REFUSES_A = """
    @hookimpl
    def mcp_ext_admit(self, entry):
        return "not on the list" if entry.distribution == "a-ext" else None
"""
OFFERS = {
    "prelude": """
        class Specs:
            @hookspec
            def menu_items(self, meal): ...
    """,
    "body": """
        @hookimpl
        def mcp_ext_add_hookspecs(self, hooks):
            hooks.add_hookspecs(Specs)

        @method("com.example/menu")
        async def menu(self) -> dict[str, list[str]]:
            return {"items": self.host.hook.menu_items(meal="lunch")}
    """,
}


def implements(item, signature="self, meal", marker="hookimpl"):
    return f"@{marker}\ndef menu_items({signature}): return {item!r}"


def test_every_hook_has_a_section_in_the_manual_and_a_test():
    hooks = {name for name in vars(Hookspecs) if name.startswith("mcp_ext_")}
    page = Path(__file__).parents[2] / "docs" / "hooks.md"
    assert set(re.findall(r"^### `(\w+)", page.read_text(), re.MULTILINE)) == hooks
    assert hooks <= set(re.findall(r"def (mcp_ext_\w+)", Path(__file__).read_text()))


async def test_a_critical_extension_admits_the_others_before_their_import_whatever_the_order(site, config, warnings):
    install_plugin(site, "com.example/a")
    install_plugin(site, "com.example/z", REFUSES_A, critical=True)
    assert list(await advertised(Host(config=config('order = ["com.example/a"]')))) == ["z"]
    assert imported(site) == ["z_ext"]
    assert warnings == ["Left out: com.example/a (a-ext 1.0) was not admitted: not on the list"]


async def test_an_admit_hook_that_raises_admits_nothing_and_is_named(site, warnings):
    install_plugin(site, "com.example/a")
    install_plugin(site, "com.example/z", "@hookimpl\ndef mcp_ext_admit(self, entry): 1 / 0", critical=True)
    assert list(await advertised(Host())) == ["z"]
    assert "mcp_ext_admit (of com.example/z) raised ZeroDivisionError" in warnings[0]


async def test_hooks_supply_options_and_the_file_wins(site, config):
    class Vault:
        @hookimpl
        def mcp_ext_options(self, entry):
            return {"x": entry.distribution, "y": "hook"}

    install_plugin(site, "com.example/a", "x: str\ny: str\ndef settings(self): return self.model_dump()")
    host = Host(config=config('[extensions."com.example/a"]\ny = "file"'), hooks=[Vault()])
    assert await advertised(host) == {"a": {"x": "a-ext", "y": "file"}}


async def test_the_started_hook_learns_what_is_served_and_can_stop_the_start(site):
    class Strict:
        @hookimpl
        def mcp_ext_started(self, entries):
            raise HostError(", ".join(f"{entry.id} {entry.status}" for entry in entries if not entry.bundled))

    install_plugin(site, "com.example/a")
    install_plugin(site, "com.example/b", prelude="1 / 0")
    with pytest.raises(HostError, match=r"^com\.example/a enabled, com\.example/b failed$"):
        await advertised(Host(hooks=[Strict()]))


async def test_an_extension_offers_a_hook_to_those_that_load_before_and_after_it(site):
    class FromTheHost:
        @hookimpl
        def menu_items(self):
            return "bread"

    install_plugin(site, "com.example/a", implements("soup"))
    install_plugin(site, "com.example/m", **OFFERS)
    install_plugin(site, "com.example/z", implements("cake"))
    assert (await call(Host(hooks=[FromTheHost()]), "com.example/menu"))["items"] == ["cake", "soup", "bread"]


async def test_an_extension_can_implement_the_hook_that_it_offers(site):
    body = OFFERS["body"].replace("\n        ", "\n").strip() + "\n" + implements("own")
    install_plugin(site, "com.example/m", body, prelude=OFFERS["prelude"])
    assert (await call(Host(), "com.example/menu"))["items"] == ["own"]


@pytest.mark.parametrize(
    "body",
    [implements("soup", "self, wrong"), implements("soup") + "\nrequires_extensions = ['x/y']"],
    ids=["signature", "left-out"],
)
async def test_a_faulty_implementer_costs_the_extension_that_offers_the_hook_nothing(site, warnings, body):
    install_plugin(site, "com.example/a", body)
    install_plugin(site, "com.example/m", **OFFERS)
    assert (await call(Host(), "com.example/menu"))["items"] == []
    assert [message.split()[2] for message in warnings] == ["com.example/a"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("@hookimpl\ndef mcp_ext_admitt(self, entry): ...", "Did you mean 'mcp_ext_admit'"),
        ("@hookimpl\nasync def mcp_ext_admit(self, entry): ...", "not `async def`"),
        ("@hookimpl\ndef mcp_ext_admit(self, name): ...", "name"),
        ("@hookimpl\ndef mcp_ext_add_hookspecs(self, hooks): 1 / 0", "ZeroDivisionError"),
        (implements("soup"), "optionalhook=True"),
    ],
)
async def test_an_extension_whose_hook_could_never_work_is_left_out(site, warnings, body, cause):
    install_plugin(site, "com.example/a", body)
    install_plugin(site, "com.example/b")
    assert list(await advertised(Host())) == ["b"]
    [message] = warnings
    assert cause in message


async def test_an_optional_hook_needs_nobody_to_offer_it(site):
    install_plugin(site, "com.example/a", implements("soup", marker="hookimpl(optionalhook=True)"))
    assert list(await advertised(Host())) == ["a"]


async def test_a_misspelt_hook_of_the_host_stops_it():
    class Policy:
        @hookimpl
        def mcp_ext_admits(self, entry):
            return "no"

    with pytest.raises(HostError, match="Did you mean 'mcp_ext_admit'"):
        await advertised(Host(hooks=[Policy()]))
