"""The manual names all that is public, and nothing that is gone."""

import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import mcp_ext_core
import mcp_ext_plugins
from mcp_ext_core import testing
from mcp_ext_core.dispatch.services import HostServices
from mcp_ext_core.registry.hooks import Hookspecs

DOCS = Path(__file__).parents[1] / "docs"
PLUGINS = [module.name for module in pkgutil.iter_modules(mcp_ext_plugins.__path__) if module.ispkg]


def members(cls):
    """What a class itself defines, and what it sets on its instances."""
    defined = vars(cls)
    on_instances = re.findall(r"self\.(\w+)(?:: .*)? = ", inspect.getsource(cls))
    names = {*defined, *inspect.get_annotations(cls), *on_instances} - {"model_config", "model_post_init"}
    return {name: defined.get(name) for name in names if not name.startswith("_")}


def public_names():
    """For each heading's table: the names that it must have, with their objects."""
    exported = {name: getattr(mcp_ext_core, name) for name in mcp_ext_core.__all__}
    classes = {f"`{name}`": members(it) for name, it in exported.items() if inspect.isclass(it) and members(it)}
    return classes | {
        "Names": exported,
        "`self.host`": members(HostServices),
        "Hooks": members(Hookspecs),
        "pytest": dict.fromkeys(testing.__all__),
    }


def documented(heading):
    """The names in the first column of a section's table, each with what follows it in its code span."""
    text = (DOCS / "reference.md").read_text(encoding="utf-8")
    section = text.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    first_cells = "".join(re.findall(r"^\| (.*?) \| \S.* \|$", section, re.MULTILINE))
    return dict(re.findall(r"`(?:@|await |async with )?(\w+)([^`]*)`", first_cells))


@pytest.mark.parametrize("heading", public_names())
def test_the_reference_has_each_name_with_its_parameters(heading):
    public, rows = public_names()[heading], documented(heading)
    assert sorted(rows) == sorted(public)
    for name, value in public.items():
        function = value.__init__ if inspect.isclass(value) else getattr(value, "__func__", value)
        if inspect.isfunction(function) and function.__module__.startswith("mcp_ext") and rows[name]:
            parameters = [it for it in inspect.signature(function).parameters if it != "self"]
            assert re.findall(r"(?:\(|, )\**(\w+)", rows[name]) == parameters, name
        elif not inspect.isclass(value):
            assert not inspect.isfunction(function), f"{name} is listed without its parameters"


@pytest.mark.parametrize("plugin", PLUGINS)
def test_a_plugins_page_has_each_of_its_names(plugin):
    pages = "".join(page.read_text(encoding="utf-8") for page in DOCS.glob(f"{plugin}*.md"))
    code = " ".join(span for _, span in re.findall(r"(`+)(.+?)\1", pages, re.DOTALL))
    public = importlib.import_module(f"mcp_ext_plugins.{plugin}").__all__
    assert [name for name in public if not re.search(rf"\b{name}\b", code)] == []
