import logging

import pytest

from tests.support.sites import importable


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    with importable(tmp_path / "site", monkeypatch) as folder:
        yield folder


@pytest.fixture
def config(tmp_path):
    """Writes the config file, and returns its path."""

    def write(text):
        (path := tmp_path / "mcp-ext.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.fixture
def warnings(monkeypatch):
    """What the host logs as a warning or worse."""
    messages = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: messages.append(record.getMessage())
    monkeypatch.setattr(logging.getLogger("mcp_ext"), "handlers", [handler])
    return messages
