"""Streamable HTTP: `app` guards the `endpoint`, which serves each era and writes a `reply`."""
