import pytest

from tests.auth.setting import KEY, enterprise, machines, protected
from tests.support.identity_provider import CLIENT, identity_provider


@pytest.fixture(scope="module")
def provider():
    with identity_provider() as provider:
        yield provider


@pytest.fixture(scope="module")
def url(provider):
    """A host with both extensions, on which the tool `pay` needs the scope `pay`."""
    clients = [{"id": CLIENT[0], "secret": CLIENT[1]}, {"id": "kiosk", "secret": KEY, "scopes": ["read"]}]
    users = enterprise(provider, clients=clients, signing_key=KEY, tool_scopes={"pay": ["pay"]})
    with protected(users, machines()) as url:
        yield url
