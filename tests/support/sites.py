"""Folders of installed distributions, laid out as an installer leaves them."""

import importlib
import re
import sys
import textwrap
from contextlib import contextmanager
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
    importlib.invalidate_caches()
    return info


def install_hello(site):
    source = Path(__file__).parents[2] / "docs" / "examples" / "hello" / "hello_ext.py"
    return install(site, "com.example/hello", source.read_text(), version="1.0.0", attribute="Hello")


def install_plugin(site, identifier, body="", *, prelude="", **metadata):
    """Install an `Extension` with this class body. Its import leaves a trace that `imported` finds."""
    source = (
        "from mcp_ext_core import Extension, hookimpl, hookspec, intercept, method\n"
        "open(__file__ + '.imported', 'w').close()\n"
        f"{textwrap.dedent(prelude)}\n"
        f"class Plugin(Extension):\n    identifier = {identifier!r}\n{textwrap.indent(textwrap.dedent(body), '    ')}\n"
    )
    return install(site, identifier, source, **metadata)


def imported(site):
    """The modules of `install_plugin` that any process has imported."""
    return sorted(path.name.removesuffix(".py.imported") for path in Path(site).glob("*.imported"))


@contextmanager
def importable(site, monkeypatch):
    """Put a new folder on the path of this process and of its children, and afterwards forget what it held."""
    site.mkdir()
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site))
    yield site
    for module in site.glob("*.py"):
        sys.modules.pop(module.stem, None)
