"""The config file."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from mcp_ext_core.errors import HostError, suggest

ConfigPath: TypeAlias = "str | os.PathLike[str] | Config | None"

_LISTS = ("only", "order")
_TABLES = ("extensions", "limits", "http", "upstream")
REGISTRY_KEYS: dict[str, tuple[type, str]] = {
    "enabled": (bool, "true or false, without quotes"),
    "from": (str, "a distribution's name"),
    "client": (dict, "a table of options"),
}
_DEEPEST = 64
_VARIABLE = re.compile(r"\$(\$?)\{(?:([A-Za-z_]\w*)\})?", re.ASCII)


@dataclass(frozen=True)
class Config:
    """The file's contents. `${NAME}` is read on use, so an extension that is off needs none of its secrets."""

    path: Path | None = None
    data: Mapping[str, Any] = field(default_factory=dict, repr=False)
    isolated: bool = False
    """For tests and checks: the user's record is not read, and only what is named is on."""

    @classmethod
    def load(cls, path: ConfigPath = None) -> "Config":
        """Read `path`, or else the file that MCP_EXT_CONFIG names. It is never searched for: it can name commands."""
        if isinstance(path, Config):
            return path
        if not (path := path or os.environ.get("MCP_EXT_CONFIG")):
            return cls()
        file = with_home(path).absolute()
        config = cls(file, read_toml(file))
        config._check()
        return config

    @property
    def folder(self) -> Path:
        """What relative paths start from."""
        return self.path.parent if self.path else Path.cwd()

    @property
    def only(self) -> list[str] | None:
        return self.expand(self.data.get("only"))  # type: ignore[no-any-return]

    @property
    def order(self) -> list[str]:
        return self.expand(self.data.get("order", []))  # type: ignore[no-any-return]

    @property
    def sections(self) -> Mapping[str, Mapping[str, Any]]:
        return self.data.get("extensions", {})  # type: ignore[no-any-return]

    @property
    def variables(self) -> set[str]:
        """The environment variables that the file reads, whether or not their section is on."""
        return {name for escaped, name in _VARIABLE.findall(repr(self.data)) if name and not escaped}

    def table(self, name: str) -> dict[str, Any]:
        return dict(self.expand(self.data.get(name, {})))

    def options(self, identifier: str) -> dict[str, Any]:
        section = self.sections.get(identifier, {})
        return {key: self.expand(value) for key, value in section.items() if key not in REGISTRY_KEYS}

    def client_options(self, identifier: str) -> dict[str, Any]:
        return dict(self.expand(self.sections.get(identifier, {}).get("client", {})))

    def expand(self, value: Any) -> Any:
        if isinstance(value, str):
            return _VARIABLE.sub(self._variable, value)
        if isinstance(value, list):
            return [self.expand(item) for item in value]
        if isinstance(value, dict):
            return {key: self.expand(item) for key, item in value.items()}
        return value

    def _variable(self, match: re.Match[str]) -> str:
        escaped, name = match.groups()
        if escaped:
            return match[0][1:]
        if name is None:  # Taken as text, a mistyped reference would become a secret that anyone can guess.
            raise self.error("${ must start a variable of letters, digits and _, as in ${NAME}. Write $${ for the text")
        if name not in os.environ:
            raise self.error(f"the environment variable {name} is not set. Set it, or write $${{{name}}} for the text")
        return os.environ[name]

    def error(self, message: str) -> HostError:
        return HostError(f"{self.path}: {message}" if self.path else message)

    def _check(self) -> None:
        for key, value in self.data.items():
            if key in _LISTS:
                if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
                    raise self.error(f'{key} must be a list of IDs, such as {key} = ["com.example/hello"]')
            elif key not in _TABLES:
                raise self.error(f"unknown key {key!r}. {suggest(key, _LISTS + _TABLES)}")
            elif not isinstance(value, dict):
                raise self.error(f"{key} must be a table: start it with the line [{key}]")
        for identifier, section in self.sections.items():
            if not isinstance(section, dict):
                raise self.error(f'extensions.{identifier} must be a table: start it with [extensions."{identifier}"]')
            for key, (kind, expected) in REGISTRY_KEYS.items():
                if not isinstance(section.get(key, kind()), kind):
                    raise self.error(f'{key} in [extensions."{identifier}"] must be {expected}')


def with_home(path: str | os.PathLike[str]) -> Path:
    try:
        return Path(path).expanduser()
    except (RuntimeError, ValueError):
        start = Path(path).parts[0]
        raise HostError(f"{start!r} is nobody's home folder. Start a path with ~/ for yours, or with ./") from None


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise HostError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise HostError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        data = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        fix = "Text and IDs need straight quotes, as in [extensions.\"com.example/hello\"] or path = 'C:\\data'."
        if "\N{NO-BREAK SPACE}" in text:  # Copied from a web page, and invisible in an editor.
            fix = f"Outside quotes, replace its no-break spaces (U+00A0) with plain ones. {fix}"
        raise HostError(f"{path} is not valid TOML: {error}. {fix}") from None
    if _depth(data) > _DEEPEST:
        raise HostError(f"{path} nests its tables or lists more than {_DEEPEST} deep. Flatten them.")
    return data


def _depth(data: dict[str, Any]) -> int:
    """Level by level, since a dotted key can go deeper than Python can recurse."""
    level: list[Any] = [data]
    depth = 0
    while level := [value for value in level if isinstance(value, dict | list)]:
        level = [item for value in level for item in (value.values() if isinstance(value, dict) else value)]
        depth += 1
    return depth
