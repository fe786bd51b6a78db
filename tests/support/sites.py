"""Folders of installed distributions, laid out as an installer leaves them."""

import re
import textwrap
from pathlib import Path


def install(site, identifier, source, *, name=None, version="1.0", attribute="Plugin", requires=(), critical=False):
    """Write a one-module distribution into `site`, a folder on PYTHONPATH, and return its `.dist-info` folder."""
    name = name or re.sub(r"\W+", "-", identifier.rpartition("/")[2], flags=re.ASCII) + "-ext"
    module = name.replace("-", "_")
    info = Path(site) / f"{module}-{version}.dist-info"
    info.mkdir(parents=True)
    fields = ["Metadata-Version: 2.4", f"Name: {name}", f"Version: {version}"]
    fields += [f"Requires-Dist: {requirement}" for requirement in requires]
    fields += ["Keywords: mcp-critical"] if critical else []
    (info / "METADATA").write_text("\n".join(fields) + "\n", encoding="utf-8")
    entry_points = f"[mcp.extensions]\n{identifier} = {module}:{attribute}\n"
    (info / "entry_points.txt").write_text(entry_points, encoding="utf-8")
    (info.parent / f"{module}.py").write_text(textwrap.dedent(source), encoding="utf-8")
    return info


def install_hello(site):
    source = Path(__file__).parents[2] / "docs" / "examples" / "hello" / "hello_ext.py"
    return install(site, "com.example/hello", source.read_text(), version="1.0.0", attribute="Hello")
