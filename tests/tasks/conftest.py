import pytest

from tests.support.postgresql import postgresql, postgresql_url  # noqa: F401
from tests.tasks.support import Workshop


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    """A new store of each kind, as the option takes it."""
    return str(tmp_path / "tasks.db") if request.param == "sqlite" else request.getfixturevalue("postgresql_url")


@pytest.fixture
def workshop():
    workshop = Workshop()
    yield workshop
    workshop.gate.set()
