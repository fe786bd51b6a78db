"""Finds the skills in some directories, and reads their files and no others.

The SDK's own reader either refuses every link or follows it anywhere. This one follows those that stay inside.
"""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

logger = logging.getLogger("mcp_ext.skills")

MANIFEST = "SKILL.md"
_UNFIT_FOR_A_URI = re.compile(r"[\\\ud800-\udfff]")


class _Place(NamedTuple):
    """A file or folder."""

    served_as: Path
    real: Path
    above: tuple[Path, ...] = ()
    """The real folders on the way here."""


class SkillFolders:
    def __init__(self, directories: Sequence[Path], max_files: int, max_size: int) -> None:
        self._roots = {_real(directory): directory for directory in directories}
        self._max_files = max_files
        self._max_size = max_size

    def read(self) -> dict[str, bytes]:
        """Each file's content, by its path after `skill://`."""
        skills: dict[Path, _Place] = {}
        for root, directory in self._roots.items():
            # A skill that is named by a link keeps the link's name.
            name = Path(os.path.abspath(directory)).name if (root / MANIFEST).exists() else ""  # noqa: PTH100
            if not (found := list(self._skills_in(_Place(Path(name), root)))):
                raise ValueError(f"{directory} holds no skill. A skill is a folder with a file named {MANIFEST}")
            for skill in found:
                if (first := skills.setdefault(skill.served_as, skill)).real != skill.real:
                    raise ValueError(f"{first.real} and {skill.real} are both the skill {skill.served_as}. Rename one")
        return {path: content for skill in skills.values() for path, content in self._read_skill(skill)}

    def _skills_in(self, folder: _Place) -> Iterator[_Place]:
        if (folder.real / MANIFEST).exists():
            yield folder
            return
        for child in self._children(folder):
            if child.real.is_dir():
                yield from self._skills_in(child)
            elif child.served_as.name.lower() == MANIFEST.lower():
                logger.warning("%r is not served, since a skill's file must be named %s", str(child.real), MANIFEST)

    def _read_skill(self, skill: _Place) -> Iterator[tuple[str, bytes]]:
        size = 0
        for count, file in enumerate(self._files_in(skill), start=1):
            size += file.real.stat().st_size
            if count > self._max_files:
                raise ValueError(f"{skill.real} has over {self._max_files} files. Move some out, or raise max_files")
            if size > self._max_size:
                raise ValueError(f"{skill.real} has over {self._max_size} bytes. Move files out, or raise max_size")
            yield file.served_as.as_posix(), file.real.read_bytes()

    def _files_in(self, folder: _Place) -> Iterator[_Place]:
        for child in self._children(folder):
            yield from self._files_in(child) if child.real.is_dir() else [child]

    def _children(self, folder: _Place) -> Iterator[_Place]:
        above = (*folder.above, folder.real)
        for path in sorted(folder.real.iterdir()):
            if _is_hidden(path.name):
                continue
            child = _Place(folder.served_as / path.name, _real(path), above)
            if not (fault := self._fault_of(child)):
                yield child
            elif path.name == MANIFEST:
                raise ValueError(f"{path} {fault}. Put the file itself there")
            else:
                logger.warning("%r is not served, since it %s", str(path), fault)

    def _fault_of(self, place: _Place) -> str | None:
        routes = [place.real.relative_to(root).parts for root in self._roots if place.real.is_relative_to(root)]
        if not routes:
            return "links to a place that `directories` does not include"
        # Kubernetes mounts each file of a volume as a link into a folder whose name starts with two dots.
        if all(any(_is_hidden(name) and not name.startswith("..") for name in route) for route in routes):
            return "links to a hidden file"
        if place.real in place.above:
            return "links to a folder that contains it"
        if not (place.real.is_file() or place.real.is_dir()):
            return "is neither a file nor a folder"
        if _UNFIT_FOR_A_URI.search(place.served_as.name):
            return "has a name with a backslash, or one that is not UTF-8"
        return None


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__pycache__"


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `Path.resolve` raises for a link to itself.
