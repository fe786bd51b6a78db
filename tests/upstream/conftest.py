import pytest

from tests.upstream.stage import Stage


@pytest.fixture
def stage(tmp_path):
    return Stage(tmp_path)


@pytest.fixture(params=["old", "new"])
def era(request):
    """The one era that the upstream knows."""
    return request.param
