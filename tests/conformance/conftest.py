import pytest

from tests.support.sites import install_hello


@pytest.fixture(scope="session")
def with_hello(tmp_path_factory):
    """Environment variables under which the hello example is installed."""
    site = tmp_path_factory.mktemp("site")
    install_hello(site)
    return {"PYTHONPATH": site}
