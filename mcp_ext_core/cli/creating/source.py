"""Where a new project gets mcp-ext. It is not on PyPI, where its bare name could bring a stranger's package."""

import re
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from mcp_ext_core.errors import HostError

_URL = re.compile(r"(?:git\+)?(?:https?|ssh|file)://[\w.~:/?#@!&*+,;=%\[\]-]+", re.ASCII)


def typed_source(typed: str) -> str:
    """The URL, as installers take it, of what `--source` names."""
    if not _URL.fullmatch(typed):
        with suppress(OSError):
            return Path(typed).expanduser().resolve(strict=True).as_uri()
        raise HostError("--source is neither a path that exists nor a URL such as git+https://example.com/mcp-ext.git")
    if re.match(r"(git\+)?https?://[^/]*@", typed):
        raise HostError("--source holds credentials, which would be written into the project. Leave them out.")
    return f"git+{typed}" if re.match(r"(?!git\+).*\.git(@[^@]+)?$", typed) else typed


def reachable_source(source: str) -> str:
    """For another machine: the repository that a local clone came from, if that is served over HTTPS."""
    if not source.startswith(("file:", "git+file:")):
        return source
    repository = Path(url2pathname(urlsplit(source).path.partition("@")[0]), ".git")
    with suppress(OSError, ValueError, subprocess.CalledProcessError):
        command = ["git", "--git-dir", str(repository), "config", "--local", "remote.origin.url"]
        remote = urlsplit(subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip())
        url = f"git+https://{remote.netloc.rpartition('@')[2]}{remote.path}"
        if remote.scheme == "https" and _URL.fullmatch(url):
            return url
    return source
