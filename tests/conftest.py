import inspect

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector, name, obj):
    """Run every `async def` test under anyio, with no marker."""
    if collector.istestfunction(obj, name) and inspect.iscoroutinefunction(obj):
        pytest.mark.anyio(obj)
        pytest.mark.usefixtures("anyio_backend")(obj)


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session", autouse=True)
def _no_user_settings_for_shared_servers(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        _hide_user_settings(patch, tmp_path_factory.mktemp("user"))
        yield


@pytest.fixture(autouse=True)
def _no_user_settings(monkeypatch, tmp_path_factory):
    _hide_user_settings(monkeypatch, tmp_path_factory.mktemp("user"))


def _hide_user_settings(patch, folder):
    patch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
    patch.setenv("XDG_DATA_HOME", str(folder / "data"))
    patch.delenv("MCP_EXT_CONFIG", raising=False)


@pytest.fixture(params=["auto", "legacy"], ids=["2026", "2025"])
def mode(request):
    """Each protocol era, as `connect(mode=)` and the clients of `tests.support.wire` take it."""
    return request.param
