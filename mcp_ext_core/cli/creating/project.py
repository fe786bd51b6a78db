"""Filling in the templates, and writing all of them or none."""

import json
import re
import shlex
import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Self

import importlib_metadata

from mcp_ext_core.cli.creating.source import reachable_source, typed_source
from mcp_ext_core.errors import HostError
from mcp_ext_core.registry.environment import source_of
from mcp_ext_core.registry.ids import broken_rule, is_reserved, last_part, normalize

_TEMPLATES = {
    "pyproject.toml": "pyproject.toml.in",
    "README.md": "README.md.in",
    ".gitignore": "gitignore.in",
    ".github/workflows/publish.yml": "publish.yml.in",
    "src/<<module>>/__init__.py": "extension.py.in",
    "src/<<module>>/py.typed": "py.typed.in",
    "tests/test_extension.py": "test_extension.py.in",
}
_LONGEST_NAME = 40
"""Longer names and IDs would give lines that the project's formatter wants to fold."""
_LONGEST_ID = 100


@dataclass(frozen=True)
class Project:
    identifier: str
    source: str
    workflow_source: str

    @classmethod
    def plan(cls, identifier: str, source: str | None) -> Self:
        if rule := broken_rule(identifier):
            raise HostError(f"{identifier!r} is not a valid ID: {rule}.")
        if is_reserved(identifier):
            raise HostError(f"The prefix of {identifier} is for official extensions. Use your own domain, reversed.")
        if len(identifier) > _LONGEST_ID or len(last_part(identifier)) > _LONGEST_NAME:
            raise HostError(f"Choose an ID of at most {_LONGEST_ID} characters, {_LONGEST_NAME} of them in its name.")
        source = typed_source(source) if source else source_of("mcp-ext")
        return cls(identifier, source, reachable_source(source))

    @property
    def distribution(self) -> str:
        name = self._name
        return f"mcp-ext-{name}-extension" if name in ("core", "plugins") else f"mcp-ext-{name}"  # Our own packages.

    def next_commands(self, folder: Path) -> list[str]:
        enter = shlex.quote(f"./{folder}" if str(folder).startswith("-") else str(folder))
        # The pip that comes with Python may be too old for --group.
        venv, pip = ("uv venv", "uv pip") if shutil.which("uv") else ("python3 -m venv --upgrade-deps .venv", "pip")
        install = self._fill(f"{pip} install <<host>> --editable . --group dev")
        return [f"cd {enter}", venv, "source .venv/bin/activate", install, "pytest", "mcp-ext check ."]

    def write(self, folder: Path) -> None:
        try:
            if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
                raise HostError(f"{folder} exists, and is not an empty folder. Name a new one: mcp-ext new ID DIR")
            with ExitStack() as undo:
                for name, template in _TEMPLATES.items():
                    text = files(__package__).joinpath("templates", template).read_text(encoding="utf-8")
                    _create(folder / self._fill(name), self._fill(text), undo)
                undo.pop_all()
        except OSError as error:
            raise HostError(f"Cannot write {error.filename or folder}: {error.strerror}. Nothing was kept.") from None

    @property
    def _name(self) -> str:
        return normalize(last_part(self.identifier))

    def _fill(self, template: str) -> str:
        title = self._name.title().replace("-", "")
        values = {
            "id": self.identifier,
            "distribution": self.distribution,
            "module": self.distribution.replace("-", "_"),
            "class": f"{title}Extension" if title[0].isalpha() else f"Extension{title}",
            "host_version": importlib_metadata.version("mcp-ext"),
            "host": shlex.quote(_requirement(self.source)),
            "workflow_host": json.dumps(_requirement(self.workflow_source)),
        }
        return re.sub(r"<<(\w+)>>", lambda match: values[match[1]], template)


def _requirement(source: str) -> str:
    return source if source == "mcp-ext" else f"mcp-ext @ {source}"


def _create(path: Path, text: str, undo: ExitStack) -> None:
    for parent in reversed(path.parents):
        if not parent.is_dir():
            parent.mkdir()
            undo.callback(parent.rmdir)
    with path.open("x", encoding="utf-8", newline="\n") as file:
        undo.callback(path.unlink)
        file.write(text)
