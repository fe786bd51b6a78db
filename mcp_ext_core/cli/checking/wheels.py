"""From a project or a wheel to a folder that holds what an installer would install."""

import re
import shutil
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

from importlib_metadata import Distribution

from mcp_ext_core.errors import HostError, describe
from mcp_ext_core.registry.config import read_toml
from mcp_ext_core.registry.discovery import GROUP
from mcp_ext_core.registry.metadata import read_metadata

_LARGEST_GIB = 4
_BUILD_SECONDS = 600


def build(project: Path, folder: Path) -> Path:
    _check_project(project)
    installer = "uv" if shutil.which("uv") else "pip"
    command = [sys.executable, "-P", "-m", "build", "--wheel", "--installer", installer, "--outdir", str(folder)]
    try:
        subprocess.run(
            [*command, str(project.absolute())],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_BUILD_SECONDS,
            check=True,
        )
    except subprocess.TimeoutExpired:
        raise HostError(f"{project} was not built in {_BUILD_SECONDS} s. Build its wheel, and check that.") from None
    except subprocess.CalledProcessError as error:
        output = re.sub(r"(?m)^(Traceback .*\n( .*\n)*|TIP .*\n)", "", error.output.decode(errors="replace"))
        said = "\n".join(output.splitlines()[-25:])
        raise HostError(f"{project} cannot be built. Correct what its build backend reports:\n{said}") from None
    return next(folder.glob("*.whl"))


def unpack(wheel: Path, site: Path) -> Distribution:
    try:
        with zipfile.ZipFile(wheel) as archive:
            if sum(member.file_size for member in archive.infolist()) > _LARGEST_GIB << 30:
                raise HostError(f"{wheel} holds more than {_LARGEST_GIB} GiB. Install it, and check it by its ID.")
            for member in archive.infolist():
                member.filename = re.sub(r"^[^/]+\.data/(pure|plat)lib/(?=.)", "", member.filename)
                archive.extract(member, site)
    except (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise HostError(f"{wheel} cannot be read as a wheel ({describe(error)}). Build it again.") from None
    found = [Distribution.at(info) for info in site.glob("*.dist-info")]
    if len(found) != 1 or read_metadata(found[0]) is None:
        raise HostError(f"{wheel} needs exactly one .dist-info folder, with a METADATA file. Build it again.")
    return found[0]


def _check_project(project: Path) -> None:
    """Build backends refuse an unquoted group in words that do not lead to the fix."""
    if not (file := project / "pyproject.toml").exists():
        if (project / "setup.py").exists():
            return
        raise HostError(f"{project} has no pyproject.toml. Name a project's folder, or start one: mcp-ext new ID")
    table = read_toml(file)
    for key in ("project", "entry-points", "mcp", "extensions"):
        if not isinstance(table := table.get(key, {}), dict):
            return
    if table:
        lines = "".join(f'\n"{name}" = "{value}"' for name, value in table.items())
        raise HostError(f'{file}: the group needs quotes. Write:\n\n[project.entry-points."{GROUP}"]{lines}')
