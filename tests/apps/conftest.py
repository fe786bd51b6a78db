import pytest


@pytest.fixture
def page(tmp_path):
    (path := tmp_path / "view.html").write_bytes("<!doctype html>\n<p>Café</p>\n".encode())
    return path
