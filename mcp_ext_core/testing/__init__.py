"""The pytest plugin. Every pytest run in this environment imports it, so it imports the SDK only inside fixtures."""

from collections.abc import AsyncIterator
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import pytest

if TYPE_CHECKING:
    from contextlib import AbstractAsyncContextManager
    from os import PathLike

    from mcp.client.extension import ClientExtension
    from mcp.server import Extension

    from mcp_ext_core import Client

__all__ = ["Connect", "mcp_client", "mcp_connect", "mcp_era", "mcp_extension"]


class Connect(Protocol):
    """The type of the `mcp_connect` fixture."""

    def __call__(
        self,
        *extensions: "Extension | ClientExtension | str",
        target: Any = None,
        config: "str | PathLike[str] | None" = None,
        declare: bool = True,
        **options: Any,
    ) -> "AbstractAsyncContextManager[Client]": ...


@pytest.fixture(params=["2026", "2025"])
def mcp_era(request: pytest.FixtureRequest) -> str:
    """Each protocol era in turn: "2026", and "2025" with its `initialize` handshake."""
    return str(request.param)


@pytest.fixture
def mcp_connect(
    mcp_era: str,
    request: pytest.FixtureRequest,
    monkeypatch: pytest.MonkeyPatch,
    tmp_path_factory: pytest.TempPathFactory,
) -> Connect:
    """`async with mcp_connect(MyExtension()) as client`: a client of a host that has only these extensions."""
    from mcp_ext_core.registry.metadata import skip_unreadable_entry_points

    if "anyio_backend" in request.fixturenames and request.getfixturevalue("anyio_backend_name") != "asyncio":
        pytest.skip("mcp-ext runs on asyncio")
    # An extension's default store must not be the one that the user's real servers write to.
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("mcp-data")))
    skip_unreadable_entry_points()
    from mcp_ext_core.isolation import MODES, connect_isolated

    if mcp_era not in MODES:
        pytest.fail(f"mcp_era must be {' or '.join(map(repr, MODES))}, not {mcp_era!r}", pytrace=False)
    return partial(connect_isolated, mode=MODES[mcp_era])


@pytest.fixture
def mcp_extension() -> "Extension | str":
    """The extension for `mcp_client`. Define a fixture of this name that returns an instance or an installed ID."""
    pytest.fail(
        "mcp_client needs to know what to serve. Define a fixture called mcp_extension that returns your extension",
        pytrace=False,
    )


@pytest.fixture
def _mcp_under_anyio(request: pytest.FixtureRequest, anyio_backend: object) -> None:
    """Asking for the backend hands the test to anyio's plugin, which alone runs a fixture and its test in one task."""
    if request.node.get_closest_marker("asyncio"):
        pytest.fail(
            "mcp_client cannot run under pytest-asyncio. In the test, write: async with mcp_connect(...) as client",
            pytrace=False,
        )


@pytest.fixture
async def mcp_client(
    _mcp_under_anyio: None, mcp_connect: Connect, mcp_extension: "Extension | str"
) -> "AsyncIterator[Client]":
    """A client that is connected to a host with `mcp_extension` alone."""
    async with mcp_connect(mcp_extension) as client:
        yield client
