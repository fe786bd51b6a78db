import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import require_program


@pytest.mark.timeout(420)
def test_a_short_soak_finds_no_fault():
    require_program("pg_ctlcluster")
    command = [sys.executable, "-m", "tests.faults.soak", "--requests=6000", "--rounds=2", "--minutes=6"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
