"""What the registry and a host make of the extensions that a test installed. Those that we bundle are left aside."""

from contextlib import asynccontextmanager

from mcp_ext_core import Client, discover


def entries(*args, **kwargs):
    return [entry for entry in discover(*args, **kwargs) if not entry.id.startswith("io.modelcontextprotocol/")]


def statuses(*args, **kwargs):
    return {entry.id.removeprefix("com.example/"): entry.status for entry in entries(*args, **kwargs)}


@asynccontextmanager
async def _client(host):
    # Not `connect`, which would import the extensions too, for their client halves.
    async with host.running() as server, Client(server) as client:
        yield client


async def advertised(host):
    async with _client(host) as client:
        found = client.server_capabilities.extensions or {}
    return {identifier.removeprefix("com.example/"): descriptor for identifier, descriptor in found.items()}


async def call(host, method, params=None):
    async with _client(host) as client:
        return await client.call(method, params)
