"""How values of the config file become options. The extension is this module's `Plugin`."""

import json
import sys
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from types import ModuleType
from typing import Literal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import AliasChoices, BaseModel, Field

from mcp_ext_core import Extension, Host, HostError
from tests.support.sites import install


class View(BaseModel):
    file: Path
    cache: timedelta | None = None


@dataclass
class Log:
    file: Path


class Plugin(Extension):
    identifier = "com.example/a"
    ttl: timedelta | Literal["never"] = "never"
    store: Path | Literal[":memory:"] = ":memory:"
    text: str = ""
    views: list[View] | dict[str, View] = Field(default_factory=list)
    log: Log | None = None
    pair: tuple[Path, timedelta] | None = None
    folder: Path | None = Field(None, validation_alias=AliasChoices("folder", "dir"))


@pytest.fixture
def read(site, config, monkeypatch):
    """Returns the extension as a section with this text configures it."""
    made = []

    class Recording(Plugin):
        def model_post_init(self, context):
            made.append(self)

    install(site, "com.example/a", "")
    monkeypatch.setitem(sys.modules, "a_ext", ModuleType("a_ext"))
    sys.modules["a_ext"].Plugin = Recording

    def read(text):
        host = Host(config=config(f'[extensions."com.example/a"]\n{text}'))
        [entry] = [entry for entry in host.entries() if entry.id == "com.example/a"]
        if entry.reason:
            raise HostError(entry.reason)
        return made.pop()

    return read


@pytest.mark.parametrize(
    ("value", "seconds"),
    [("90s", 90), ("1h", 3600), ("PT1H", 3600), (3600, 3600), ("60", 60), (0.5, 0.5), ("1.5 Hours", 5400), (0, 0)],
)
def test_durations_are_read_as_meant(read, value, seconds):
    assert read(f"ttl = {json.dumps(value)}").ttl == timedelta(seconds=seconds)


SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "min": 60, "s": 1, "seconds": 1, "ms": 0.001}


@settings(derandomize=True, max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.tuples(st.integers(0, 9999), st.sampled_from(list(SECONDS))), min_size=1, max_size=4),
    st.sampled_from(["", " "]),
)
def test_a_duration_is_the_sum_of_its_parts(read, parts, space):
    text = space.join(f"{number}{space}{unit}" for number, unit in parts)
    expected = sum(number * SECONDS[unit] for number, unit in parts)
    assert read(f'ttl = "{text}"').ttl.total_seconds() == pytest.approx(expected, abs=1e-4, rel=0)


@pytest.mark.parametrize(
    "value", ['""', '"soon"', '"1,5h"', '"1h30"', '"-5s"', "-5", '"1 month"', '"1:30"', "true", "inf", '"99999999999w"']
)
def test_what_is_no_duration_is_refused_with_examples(read, value):
    with pytest.raises(HostError, match='ttl: write a duration as "90s"'):
        read(f"ttl = {value}")


def test_paths_start_from_the_file_at_any_depth(read, tmp_path):
    plugin = read(
        'store = "a.db"\ntext = "a.db"\ndir = "~/d"\nlog = { file = "/var/x" }\npair = ["p", "1m"]\n'
        'views = { one = { file = "one.html", cache = "2s" } }'
    )
    assert (plugin.store, plugin.text, plugin.folder) == (tmp_path / "a.db", "a.db", Path.home() / "d")
    assert plugin.log == Log(Path("/var/x"))
    assert plugin.pair == (tmp_path / "p", timedelta(minutes=1))
    assert plugin.views == {"one": View(file=tmp_path / "one.html", cache=timedelta(seconds=2))}
    assert read('views = [{ file = "v" }]').views == [View(file=tmp_path / "v")]
    assert read('log = { file = "l" }').log == Log(tmp_path / "l")


def test_a_word_that_the_option_lists_is_not_taken_for_a_path_or_duration(read):
    plugin = read('store = ":memory:"\nttl = "never"')
    assert (plugin.store, plugin.ttl) == (":memory:", "never")


def test_an_unknown_key_is_refused_at_any_depth(read):
    with pytest.raises(HostError, match=r"unknown key 'views\.0\.cach'\. Did you mean 'cache'"):
        read('views = [{ file = "v", cach = 1 }]')
