"""Runs the official conformance suite against a server, and reads what each check found."""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tests.support import node

# These wait as little as half a second for a stream, which a busy machine can miss.
IMPATIENT_SCENARIOS = {"server-stateless"}
RETRIES = 2
RESULT_FOLDER = re.compile(r"server-(?P<scenario>.+)-\d{4}-\d\d-\d\dT[\d-]+Z")


@dataclass(frozen=True)
class Check:
    status: str  # SUCCESS, FAILURE, WARNING or SKIPPED
    message: str


def run_suite(url, spec_version=None, scenarios=None):
    """Run the named scenarios, or else every core scenario of `spec_version`. Returns {"scenario/check": Check}.

    The suite's exit status is of no use: it is 0 when checks were skipped.
    """
    if not (spec_version or scenarios):
        raise ValueError("Name a spec version or some scenarios")
    options = ["--url", url, *(["--spec-version", spec_version] if spec_version else [])]
    results = {}
    for selection in [["--scenario", name] for name in scenarios] if scenarios else [["--suite", "all"]]:
        results |= _run(*options, *selection)
    for scenario in IMPATIENT_SCENARIOS & results.keys():
        for _ in range(RETRIES):
            if failed(results[scenario]):
                results |= _run(*options, "--scenario", scenario)
    return {name: check for checks in results.values() for name, check in checks.items()}


def passed(checks):
    """The names of the checks that passed."""
    return {name for name, check in checks.items() if check.status == "SUCCESS"}


def failed(checks):
    """The checks that found a broken MUST or SHOULD."""
    return {name: check for name, check in checks.items() if check.status in {"FAILURE", "WARNING"}}


def _run(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        command = node.conformance("server", *arguments, "--output-dir", folder)
        process = subprocess.run(command, capture_output=True, encoding="utf-8")
        results = {}
        for path in sorted(Path(folder).iterdir()):
            scenario = RESULT_FOLDER.fullmatch(path.name)["scenario"]
            results[scenario] = dict(_read(scenario, path / "checks.json"))
    if not results:
        raise RuntimeError(f"The suite ran no scenario:\n{process.stdout}\n{process.stderr}")
    return results


def _read(scenario, file):
    if not file.exists():
        yield scenario, Check("FAILURE", "The scenario crashed, or does not apply to this spec version")
        return
    seen = Counter()
    for check in json.loads(file.read_text(encoding="utf-8")):
        if check["status"] == "INFO":
            continue
        name = f"{scenario}/{check['id']}"
        seen[name] += 1
        # One ID can cover several cases, and a later one must not hide an earlier one.
        suffix = f"#{seen[name]}" if seen[name] > 1 else ""
        yield name + suffix, Check(check["status"], check.get("errorMessage") or check["description"])


def run_client(script, scenario):
    """Run one scenario on the Python client `script URL`, which must succeed. Returns {"scenario/check": Check}."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["--command", shlex.join([sys.executable, str(script)]), "--timeout", 120_000, "--output-dir", folder]
        command = node.conformance("client", "--scenario", scenario, *options)
        process = subprocess.run(command, capture_output=True, encoding="utf-8")
        assert process.returncode == 0, process.stdout + process.stderr
        [file] = Path(folder).rglob("checks.json")
        return dict(_read(scenario, file))
