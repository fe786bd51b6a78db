"""The host's logger."""

import logging

from mcp_ext_core.errors import printable

logger = logging.getLogger("mcp_ext")


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def log_to_stderr() -> None:
    """Give each message one plain line. The handler that an SDK server installs would fold them at 80 columns."""
    if not logger.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(_Formatter("mcp-ext: %(message)s"))
        logger.addHandler(handler)
        logger.setLevel(logger.level or logging.INFO)
        logger.propagate = False
