import sys
from pathlib import Path

import pytest

from tests.support.processes import serving
from tests.support.sites import install_hello


@pytest.fixture(scope="module")
def bare():
    with serving(lambda port: [sys.executable, Path(__file__).with_name("server.py"), port]) as served:
        yield served


@pytest.fixture(scope="session")
def with_hello(tmp_path_factory):
    """Environment variables under which the hello example is installed."""
    site = tmp_path_factory.mktemp("site")
    install_hello(site)
    return {"PYTHONPATH": site}
