"""Which Python environment this is, and the command that installs an extension into it for good."""

import shlex
import shutil
import sys
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import importlib_metadata

from mcp_ext_core.registry.config import read_toml


def describe_environment(extensions: Iterable[str]) -> tuple[str, str]:
    """The environment's name and its install command. `extensions` are the distributions that it must keep."""
    prefix = Path(sys.prefix)
    if (receipt := prefix / "uv-receipt.toml").exists():
        # `uv tool upgrade` drops whatever the last `uv tool install` did not list.
        tool, *kept = map(_requirement, read_toml(receipt)["tool"]["requirements"])
        return f"uv tool, {prefix}", shlex.join(["uv", "tool", "install", tool, *_with(kept)])
    if (prefix / "pipx_metadata.json").exists():
        return f"pipx, {prefix}", shlex.join(["pipx", "inject", prefix.name, "PACKAGE"])
    if (prefix.resolve().parent.parent / "CACHEDIR.TAG").exists():
        command = ["uvx", "--from", source_of("mcp-ext"), *_with(map(source_of, extensions)), "mcp-ext", "list"]
        return f"uvx, temporary, {prefix}", shlex.join(command)
    python = shlex.quote(sys.executable)
    if find_spec("pip"):
        return str(prefix), f"{python} -m pip install PACKAGE"
    if shutil.which("uv"):
        return str(prefix), f"uv pip install --python {python} PACKAGE"
    return str(prefix), f"{python} -m ensurepip && {python} -m pip install PACKAGE"


def _with(sources: Iterable[str]) -> list[str]:
    return [word for source in (*dict.fromkeys(sources), "PACKAGE") for word in ("--with", source)]


def _requirement(recorded: Mapping[str, Any]) -> str:
    """A requirement of uv's receipt, with its extras and its pin or source."""
    name, source = recorded["name"], source_of(recorded["name"])
    extras = f"[{','.join(recorded['extras'])}]" if recorded.get("extras") else ""
    return f"{name}{extras}{recorded.get('specifier', '')}" if source == name else f"{name}{extras} @ {source}"


def source_of(name: str) -> str:
    """Where a distribution came from. Installers leave passwords out of this record."""
    try:
        origin = importlib_metadata.distribution(name).origin
    except importlib_metadata.PackageNotFoundError:
        return name
    if origin is None:
        return name
    url: str = origin.url
    if repository := getattr(origin, "vcs_info", None):
        revision = getattr(repository, "requested_revision", None)
        url = f"{repository.vcs}+{url}" + (f"@{revision}" if revision else "")
    return f"{url}#subdirectory={origin.subdirectory}" if hasattr(origin, "subdirectory") else url
