import re

import pytest
from mcp.server import Extension as SdkExtension
from mcp.server import MCPServer

from mcp_ext_core import Extension, Host, HostError, connect
from tests.registry.views import advertised, call, entries, statuses
from tests.support.sites import imported, install, install_plugin

A = '[extensions."com.example/a"]\n'
SHARED_METHOD = """
    @method("com.example/shared")
    async def shared(self) -> dict:
        return {"by": self.identifier}
"""


class ByHand(Extension):
    identifier = "com.example/a"
    version = "by hand"


class TargetsOwn(SdkExtension):
    identifier = "com.example/a"

    def settings(self):
        return {"whose": "the target's"}


def install_rivals(site, **second):
    install_plugin(site, "com.example/a", name="first", version="1")
    install_plugin(site, "com.example/a", name="second", version="2", **second)


async def test_what_the_user_installed_is_on(site):
    install_plugin(site, "com.example/a", version="1.2")
    assert await advertised(Host()) == {"a": {"version": "1.2"}}


async def test_what_is_bundled_is_off_until_named(site, config):
    install_plugin(site, "com.example/a", name="mcp-ext")
    assert statuses() == {"a": "disabled"}
    assert await advertised(Host()) == {}
    assert imported(site) == []
    assert statuses(config(A)) == {"a": "enabled"}
    assert list(await advertised(Host(enable=["a"]))) == ["a"]


def test_options_for_the_client_half_do_not_name_the_server_half(site, config):
    install_plugin(site, "com.example/a", name="mcp-ext")
    assert statuses(config('[extensions."com.example/a".client]\nx = 1')) == {"a": "disabled"}


@pytest.mark.parametrize("text", ["", A + "enabled = false", "only = []"])
async def test_install_replaces_the_discovered_entry_and_wins_over_the_file(site, config, text):
    install_plugin(site, "com.example/a")
    host = Host(config=config(text))
    host.install(ByHand())
    assert await advertised(host) == {"a": {"version": "by hand"}}
    assert imported(site) == []


@pytest.mark.parametrize(
    ("text", "disable"), [(A + "enabled = false", []), ("", ["a"]), ('only = ["com.example/b*"]\n' + A, [])]
)
async def test_what_is_off_is_never_imported_and_in_conflict_with_nothing(site, config, warnings, text, disable):
    install_plugin(site, "com.example/a", SHARED_METHOD)
    install_plugin(site, "com.example/b", SHARED_METHOD)
    choices = {"config": config(text), "disable": disable}
    async with connect(Host(**choices), **choices) as client:
        assert (await client.call("com.example/shared"))["by"] == "com.example/b"
        assert not client.supports("com.example/a")
    assert (imported(site), warnings) == (["b_ext"], [])


def test_flags_win_over_the_file(site, config):
    install_plugin(site, "com.example/a")
    assert statuses(config(A + "enabled = false"), enable=["a"]) == {"a": "enabled"}
    assert statuses(config("only = []"), enable=["a"]) == {"a": "enabled"}
    assert statuses(config(A), disable=["a"]) == {"a": "disabled"}
    with pytest.raises(HostError, match="both on and off"):
        entries(enable=["a"], disable=["a-ext"])


def test_a_critical_extension_goes_off_only_by_its_full_id(site, config):
    install_plugin(site, "com.example/a", critical=True)
    assert statuses(config("only = []")) == {"a": "enabled"}
    for short in ("a", "a-ext"):
        with pytest.raises(HostError, match=r"com\.example/a is critical"):
            entries(disable=[short])
    assert statuses(disable=["com.example/a"]) == {"a": "disabled"}
    assert statuses(config(A + "enabled = false")) == {"a": "disabled"}


def test_short_names_must_be_unambiguous_and_official_ones_are_fixed(site):
    install_plugin(site, "com.example/a", name="My_Ext")
    install_plugin(site, "org.example/a", name="other")
    install_plugin(site, "com.example/tasks")
    with pytest.raises(HostError, match=r"could mean com\.example/a or org\.example/a"):
        entries(disable=["a"])
    with pytest.raises(HostError, match="Did you mean 'tasks'"):
        entries(disable=["taks"])
    assert statuses(disable=["my.ext", "tasks"]) == {"a": "disabled", "tasks": "enabled", "org.example/a": "enabled"}


async def test_two_with_one_id_are_both_left_out_and_named(site, warnings):
    install_rivals(site)
    assert [entry.status for entry in entries()] == ["conflict", "conflict"]
    assert await advertised(Host()) == {}
    assert ["is in first and second" in message for message in warnings] == [True, True]
    assert imported(site) == []


@pytest.mark.parametrize(
    ("text", "flags"), [(A + 'from = "Second"', {}), ("", {"disable": ["first"]}), ("", {"enable": ["second"]})]
)
async def test_choosing_a_distribution_settles_a_shared_id(site, config, warnings, text, flags):
    install_rivals(site)
    assert await advertised(Host(config=config(text), **flags)) == {"a": {"version": "2"}}
    assert (imported(site), warnings) == (["second"], [])


def test_a_critical_rival_is_not_turned_off_by_a_distributions_name(site):
    install_rivals(site, critical=True)
    for flags in ({"disable": ["second"]}, {"enable": ["first"]}):
        with pytest.raises(HostError, match="is critical"):
            entries(**flags)


async def test_from_a_distribution_that_lacks_the_id_stops_the_host(site, config):
    install_rivals(site)
    with pytest.raises(HostError, match="is not in third"):
        await advertised(Host(config=config(A + 'from = "third"')))


async def test_two_with_one_method_are_both_left_out_and_named(site, warnings):
    install_plugin(site, "com.example/a", SHARED_METHOD)
    install_plugin(site, "com.example/b", SHARED_METHOD)
    install_plugin(site, "com.example/c")
    assert list(await advertised(host := Host())) == ["c"]
    assert [entry.id for entry in host.entries() if entry.status == "conflict"] == ["com.example/a", "com.example/b"]
    assert len(warnings) == 2
    assert "(a-ext 1.0) shares the method com.example/shared with com.example/b (b-ext 1.0)" in warnings[0]


async def test_the_targets_own_version_of_an_id_stays(site, warnings):
    install_plugin(site, "com.example/a")
    assert await advertised(Host(MCPServer("t", extensions=[TargetsOwn()]))) == {"a": {"whose": "the target's"}}
    [message] = warnings
    assert "implemented by the target itself" in message


async def test_one_that_adds_to_the_targets_stays_too(site, warnings):
    install_plugin(site, "com.example/a", "    adds_to_target = True" + SHARED_METHOD)
    host = Host(MCPServer("t", extensions=[TargetsOwn()]))
    assert (await call(host, "com.example/shared"))["by"] == "com.example/a"
    assert warnings == []


FAULTS = {
    "raises": ({"prelude": "raise RuntimeError('no database')"}, "RuntimeError: no database"),
    "exits": ({"prelude": "import sys; sys.exit(3)"}, "SystemExit: 3"),
    "syntax": ({"prelude": "def broken(:"}, "SyntaxError"),
    "no-attribute": ({"attribute": "Missing"}, "Missing"),
    "no-extension": ({"attribute": "method"}, "which is not an extension"),
    "other-id": ({"body": "identifier = 'com.example/z'"}, 'write: "com.example/z" = "a_ext:Plugin"'),
    "needs-option": ({"body": "token: str"}, "token: Field required"),
    "start": (
        {"body": "def extension_lifespan(self): raise OSError('no disk')"},
        "cannot be started: OSError: no disk",
    ),
}


@pytest.mark.parametrize(("fault", "cause"), FAULTS.values(), ids=FAULTS)
async def test_a_faulty_extension_is_left_out_with_what_requires_it(site, warnings, fault, cause):
    install_plugin(site, "com.example/a", **fault)
    install_plugin(site, "com.example/b", "requires_extensions = ['com.example/a']")
    install_plugin(site, "com.example/c", "requires_extensions = ['com.example/b']")
    install_plugin(site, "com.example/d")
    assert list(await advertised(Host())) == ["d"]
    own, *dependents = warnings
    assert "com.example/a (a-ext 1.0)" in own
    assert cause in own
    assert [re.search(r"requires (\S+),", message)[1] for message in dependents] == ["com.example/a", "com.example/b"]


@pytest.mark.parametrize("why", ["section", "flag", "critical"])
@pytest.mark.parametrize(
    "fault",
    [FAULTS["raises"][0], FAULTS["start"][0], {"requires": ["mcp<1"]}, {"body": "requires_extensions = ['x/y']"}],
    ids=["import", "start", "incompatible", "dependency"],
)
async def test_the_host_does_not_start_without_one_that_is_named_or_critical(site, config, fault, why):
    install_plugin(site, "com.example/a", critical=why == "critical", **fault)
    host = Host(config=config(A if why == "section" else ""), enable=["a"] if why == "flag" else [])
    with pytest.raises(HostError, match=r"Cannot start without .*\n  com\.example/a \(a-ext 1\.0\)"):
        await advertised(host)


async def test_the_host_does_not_start_when_a_named_id_is_missing(site, config):
    install_plugin(site, "com.example/hello")
    path = config('[extensions."com.example/helo"]')
    assert statuses(path) == {"hello": "enabled", "helo": "invalid"}
    with pytest.raises(HostError, match=r"helo is named but missing.*Did you mean 'com\.example/hello'"):
        await advertised(Host(config=path))


def test_turning_off_what_is_not_installed_is_no_error(config):
    assert entries(config(A + "enabled = false"), disable=["com.example/b"]) == []


PLAIN = """
    from mcp.server import Extension

    class Plugin(Extension):
        def __init__(self, size=1):
            self.identifier, self.size = "com.example/a", size

        def settings(self):
            return {"size": self.size}

    instance = Plugin(5)
"""


async def test_a_plain_sdk_class_gets_its_section_as_keyword_arguments(site, config):
    install(site, "com.example/a", PLAIN)
    assert await advertised(Host(config=config(A + "size = 3"))) == {"a": {"size": 3}}
    with pytest.raises(HostError, match=r"unknown key 'sise'\. Did you mean 'size'"):
        await advertised(Host(config=config(A + "sise = 3")))


async def test_a_ready_made_instance_is_served_but_takes_no_options(site, config):
    install(site, "com.example/a", PLAIN, attribute="instance")
    assert await advertised(Host()) == {"a": {"size": 5}}
    with pytest.raises(HostError, match=r"takes no options\. Remove size"):
        await advertised(Host(config=config(A + "size = 3")))
