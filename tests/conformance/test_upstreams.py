"""A server in another process keeps its conformance behind the host, within each era and across them."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.conformance.suite import failed, passed, run_suite
from tests.support.processes import MCP_EXT, serving

SERVER = Path(__file__).with_name("server.py")
FORKING = Path(__file__).with_name("forking.py")
HAND_OVER = """
import socket, sys
with socket.socket(socket.AF_UNIX) as fork:
    fork.connect(sys.argv[1])
    socket.send_fds(fork, [sys.argv[2].encode()], [0, 1])
    fork.recv(1)
"""
OLD, NEW = VERSIONS = "2025-11-25", "2026-07-28"


@pytest.fixture(scope="module")
def directly(bare):
    return {version: run_suite(bare.url, version) for version in VERSIONS}


@pytest.fixture(scope="module")
def command():
    with TemporaryDirectory() as folder, serving(lambda port: [sys.executable, FORKING, f"{folder}/socket", port]):
        yield lambda eras: ["--", sys.executable, "-Sc", HAND_OVER, f"{folder}/socket", eras]


@pytest.fixture
def through_the_host(with_hello):
    def run(version, target):
        host = [*MCP_EXT, "serve", "--with", "com.example/hello"]
        with serving(lambda port: [*host, "--http", port, *target], env=with_hello) as served:
            return run_suite(served.url, version)

    return run


def scenario_of(check):
    return check.partition("/")[0]


def losses(before, after):
    """Some checks are reported only when they fail."""
    lost = {name: after.get(name, "not run") for name in passed(before) - passed(after)}
    return lost | {name: check for name, check in failed(after).items() if name not in failed(before)}


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("transport", ["command", "url"])
def test_within_an_era_every_check_that_the_upstream_passes_still_passes(
    bare, command, directly, through_the_host, transport, version
):
    target = [bare.url] if transport == "url" else command("both")
    assert len(passed(directly[version])) > 80
    assert losses(directly[version], through_the_host(version, target)) == {}


@pytest.mark.parametrize(("version", "upstream"), [(NEW, "old"), (OLD, "new")])
def test_across_eras_the_scenarios_of_both_still_pass(command, directly, through_the_host, version, upstream):
    in_both = set.intersection(*(set(map(scenario_of, checks)) for checks in directly.values()))
    assert len(in_both) > 20
    before, after = (
        {name: check for name, check in checks.items() if scenario_of(name) in in_both}
        for checks in (directly[version], through_the_host(version, command(upstream)))
    )
    assert losses(before, after) == {}
