"""Hosting a server costs it none of its conformance to the core specification."""

from pathlib import Path

import pytest

from tests.conformance.suite import failed, passed, run_suite
from tests.support.processes import MCP_EXT, serving

SERVER = Path(__file__).with_name("server.py")
# The older era has two more checks, of resumable streams, which the SDK leaves off by default.
PASSED_BY_THE_BARE_SDK = {"2025-11-25": 81, "2026-07-28": 152}


@pytest.fixture(scope="module")
def hosted(with_hello):
    # Naming hello makes the host refuse to start without it.
    command = [*MCP_EXT, "serve", SERVER, "--with", "com.example/hello"]
    with serving(lambda port: [*command, "--http", port], env=with_hello) as served:
        yield served


@pytest.mark.parametrize("spec_version", PASSED_BY_THE_BARE_SDK)
def test_every_check_that_the_bare_server_passes_also_passes_through_the_host(bare, hosted, spec_version):
    before = run_suite(bare.url, spec_version)
    assert len(passed(before)) >= PASSED_BY_THE_BARE_SDK[spec_version], failed(before)

    after = run_suite(hosted.url, spec_version)
    lost = {name: after.get(name, "not run") for name in passed(before) - passed(after)}
    assert lost == {}, hosted.stderr()
    # Some checks are reported only when they fail.
    assert {name: check for name, check in failed(after).items() if name not in failed(before)} == {}
