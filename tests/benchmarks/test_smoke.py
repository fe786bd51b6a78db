import json
import re
import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform == "win32", reason="the driver selects on pipes")
@pytest.mark.parametrize("row", ["tools/call, stdio, 64 pipelined", "Streamed progress"])
def test_prints_a_ratio_for_each_era(row, tmp_path, pytestconfig):
    file = tmp_path / "results.json"
    command = [sys.executable, "-m", "tests.benchmarks", "host", "--quick", "-k", row, "--json", file]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert re.findall(r"\(([\d-]+)\) \|.*\| \d+\.\d\dx \|", done.stdout) == ["2025-11-25", "2026-07-28"]
    assert [result["ratio"] > 0 for result in json.loads(file.read_text())["rows"]] == [True, True]
