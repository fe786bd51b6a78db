"""The kinds of option that both halves of both extensions share."""

import ipaddress
import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, SecretStr

from mcp_ext_core import SecretKey


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True, arbitrary_types_allowed=True)

    def _require_one_of(self, *names: str) -> None:
        if sum(getattr(self, name) is not None for name in names) != 1:
            raise ValueError(f"give exactly one of {', '.join(names)}")


def secure_url(url: str) -> str:
    """Return the URL as it is spelled, since issuers and resources are compared letter for letter."""
    parts = urlsplit(url)
    if not re.fullmatch(r"https?://[^\s\"#\\]+", url) or not url.isascii() or "@" in parts.netloc or not parts.hostname:
        raise ValueError("write a URL such as https://example.com/path, with no user, fragment or space")
    if parts.scheme != "https" and not _is_loopback(parts.hostname):
        raise ValueError("the URL must start with https://, unless its host is loopback")
    if parts.port == 0:  # Reading the port also checks it.
        raise ValueError("the port cannot be 0")
    return url


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_scope(name: str) -> bool:
    return re.fullmatch(r"[!#-\[\]-~]+", name) is not None


def _scope(name: str) -> str:
    if not is_scope(name):
        raise ValueError("a scope is printable ASCII, with no space, quote or backslash")
    return name


def _split(scopes: Any) -> Any:
    return scopes.split() if isinstance(scopes, str) else scopes


def _strip(secret: Any) -> Any:
    """A secret that was pasted from a file often ends in a line break."""
    return secret.strip() if isinstance(secret, str) else secret


SecureUrl = Annotated[str, AfterValidator(secure_url)]
Name = Annotated[str, Field(min_length=1)]
Secret = Annotated[SecretStr, Field(min_length=1), BeforeValidator(_strip)]
LongSecret = Annotated[SecretKey, BeforeValidator(_strip)]
Scopes = Annotated[tuple[Annotated[str, AfterValidator(_scope)], ...], BeforeValidator(_split)]
