import sys

import anyio
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mcp_ext_core import Extension, Host, intercept
from tests.registry.views import call
from tests.support.sites import install_plugin

SIGNS = """
    @intercept("com.example/trace")
    async def sign(self, ctx, call_next):
        result = await call_next(ctx)
        return {"path": self.identifier[-1] + result["path"]}
"""


async def path_through(host):
    """The last letters of the IDs, outermost first."""

    async def trace() -> dict[str, str]:
        return {"path": ""}

    host.add_method("com.example/trace", trace)
    return (await call(host, "com.example/trace"))["path"]


async def test_the_order_list_comes_first_then_critical_extensions_then_ids(site, config):
    for letter in "abcde":
        install_plugin(site, f"com.example/{letter}", SIGNS, critical=letter == "c")
    assert await path_through(Host()) == "cabde"
    path = config('order = ["com.example/e", "com.example/absent", "com.example/b"]')
    assert await path_through(Host(config=path)) == "ebcad"


async def test_the_order_does_not_depend_on_sys_path(site, tmp_path, monkeypatch):
    install_plugin(site, "com.example/y", SIGNS)
    install_plugin(other := tmp_path / "other", "com.example/x", SIGNS, name="z-elsewhere")
    for path in ([*sys.path, str(other)], [str(other), *sys.path]):
        monkeypatch.setattr(sys, "path", path)
        assert await path_through(Host()) == "xy"


def signing(letter, requires):
    class Signs(Extension):
        identifier = f"com.example/{letter}"
        requires_extensions = tuple(f"com.example/{other}" for other in requires)

        @intercept("com.example/trace")
        async def sign(self, ctx, call_next):
            return {"path": letter + (await call_next(ctx))["path"]}

    return Signs()


async def test_extensions_that_require_each_other_are_both_served():
    host = Host()
    host.install(signing("a", "b"))
    host.install(signing("b", "a"))
    assert sorted(await path_through(host)) == ["a", "b"]


@settings(derandomize=True, max_examples=25, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_dependencies_are_outside_their_dependents_whatever_the_order_of_installation(config, data):
    letters = data.draw(st.permutations("abcde"))
    requires = {it: data.draw(st.sets(st.sampled_from(letters[: n + 1]))) - {it} for n, it in enumerate(letters)}
    listed = data.draw(st.lists(st.sampled_from(letters), max_size=4))
    file = config(f"order = {[f'com.example/{letter}' for letter in listed]}")
    paths = set()
    for installation in (letters, data.draw(st.permutations(letters))):
        host = Host(config=file)
        for letter in installation:
            host.install(signing(letter, requires[letter]))
        paths.add(anyio.run(path_through, host))
    [path] = paths
    assert sorted(path) == sorted(letters)
    assert all(path.index(needed) < path.index(letter) for letter in letters for needed in requires[letter])
    unneeded = [it for it in dict.fromkeys([*listed, *"abcde"]) if all(it not in needs for needs in requires.values())]
    assert [letter for letter in path if letter in unneeded] == unneeded
