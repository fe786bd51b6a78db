"""Extension IDs (SEP-2133), which are `_meta` keys with the prefix required, and the names of distributions."""

import re
from typing import TypeGuard

_LABEL = re.compile(r"[A-Za-z](?:[A-Za-z0-9-]*[A-Za-z0-9])?")
_NAME = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?")

OFFICIAL_IDS = {
    "tasks": "io.modelcontextprotocol/tasks",
    "variants": "io.modelcontextprotocol/server-variants",
    "apps": "io.modelcontextprotocol/ui",
    "skills": "io.modelcontextprotocol/skills",
    "auth": "io.modelcontextprotocol/enterprise-managed-authorization",
}
AUTHORIZATION_IDS = (OFFICIAL_IDS["auth"], "io.modelcontextprotocol/oauth-client-credentials")


def broken_rule(identifier: str) -> str | None:
    """The rule of the grammar that `identifier` breaks, if any."""
    prefix, slash, name = identifier.partition("/")
    if not slash or not prefix:
        return "an ID needs a reverse-domain prefix and a slash, as in com.example/name"
    if "/" in name:
        return "an ID has only one slash"
    if not identifier.isascii():
        return "an ID holds only ASCII characters"
    if not name:
        return "an ID needs a name after the slash"
    for label in prefix.split("."):
        if not label:
            return "no label of the prefix may be empty"
        if not _LABEL.fullmatch(label):
            return (
                f"the prefix label {label!r} must start with a letter, end with a letter or digit, "
                "and hold only letters, digits and hyphens"
            )
    if not _NAME.fullmatch(name):
        return f"the name {name!r} must start and end with a letter or digit, with only . _ - and those between"
    return None


def last_part(identifier: str) -> str:
    return identifier.rpartition("/")[2]


def normalize(distribution_name: str) -> str:
    return re.sub(r"[-_.]+", "-", distribution_name).lower()


def is_reserved(identifier: str) -> bool:
    """Whether the specification keeps this ID's prefix for official extensions."""
    return identifier.partition("/")[0].lower().split(".")[1:2] in (["modelcontextprotocol"], ["mcp"])


def is_valid_extension_id(identifier: object) -> TypeGuard[str]:
    """Whether `identifier` is an ID such as `com.example/hello`."""
    return isinstance(identifier, str) and broken_rule(identifier) is None
