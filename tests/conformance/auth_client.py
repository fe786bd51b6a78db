"""The client that the suite's `auth/` scenarios run: `auth_client.py URL`."""

import asyncio
import json
import os
import sys

import httpx2

from mcp_ext_core import connect
from mcp_ext_plugins.auth import ClientCredentialsClient, EnterpriseAuthorizationClient


def client_half(url, given):
    # The suite does not say which authorization server its credentials are for, and our halves must be told.
    metadata = httpx2.get(url.copy_with(path=f"/.well-known/oauth-protected-resource{url.path}")).json()
    client = {"issuer": metadata["authorization_servers"][0], "id": given["client_id"]}
    if "private_key_pem" in given:
        return ClientCredentialsClient(**client, private_key=given["private_key_pem"])
    if "idp_issuer" not in given:
        return ClientCredentialsClient(**client, secret=given["client_secret"])
    provider = {"issuer": given["idp_issuer"], "id": given["idp_client_id"], "id_token": given["idp_id_token"]}
    return EnterpriseAuthorizationClient(**client, secret=given["client_secret"], provider=provider)


async def main(url, half):
    async with connect(url, half) as client:
        await client.call_tool((await client.list_tools()).tools[0].name, {})


asyncio.run(main(sys.argv[1], client_half(httpx2.URL(sys.argv[1]), json.loads(os.environ["MCP_CONFORMANCE_CONTEXT"]))))
