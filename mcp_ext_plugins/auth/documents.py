"""Requests to an identity provider, bounded in time and size."""

from typing import Any

import anyio
import httpx2
from pydantic_core import from_json

from mcp_ext_plugins.auth.options import secure_url

_SECONDS = 10
_MAX_BYTES = 1024 * 1024


class ProviderError(Exception):
    """The provider gave no usable answer."""


async def exchange(method: str, url: str, **request: Any) -> tuple[int, dict[str, Any]]:
    """The status, and the body if it is a JSON object. No redirect is followed: it could lead away from HTTPS."""
    body = bytearray()
    try:
        with anyio.fail_after(_SECONDS):
            async with httpx2.AsyncClient(timeout=None) as http, http.stream(method, url, **request) as response:
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > _MAX_BYTES:
                        raise ProviderError(f"{url} sent more than {_MAX_BYTES} bytes")
    except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
        raise ProviderError(f"{url} did not answer ({str(error) or type(error).__name__})") from None
    try:
        document = from_json(body)
    except ValueError:
        document = None
    return response.status_code, document if isinstance(document, dict) else {}


async def discover(issuer: str, field: str) -> str:
    """A URL from the provider's metadata, as OpenID Connect or RFC 8414 publishes it."""
    base = httpx2.URL(issuer)
    path = base.path.rstrip("/")
    for place in (f"{path}/.well-known/openid-configuration", f"/.well-known/oauth-authorization-server{path}"):
        status, metadata = await exchange("GET", str(base.copy_with(path=place)))
        if status == 200 and metadata.get("issuer") == issuer and field in metadata:
            try:
                return secure_url(str(metadata[field]))
            except ValueError as error:
                raise ProviderError(f"the {field} of {issuer} cannot be used: {error}") from None
    raise ProviderError(f"{issuer} publishes no metadata with that exact issuer and a {field}")
