"""Set up `.venv`, then run the linters and the tests. Needs only Python; arguments go to pytest."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run(*command, cwd=ROOT):
    if status := subprocess.call(command, cwd=cwd):
        sys.exit(status)


def set_up():
    if sys.version_info < (3, 11):  # noqa: UP036 - An older one would leave a `.venv` that can never work.
        sys.exit("mcp-ext needs Python 3.11 or later. Run this with a newer Python.")
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True)
    run(PYTHON, "-m", "pip", "install", "--quiet", "uv")
    project = ["--editable", ".[postgresql]", "--group", "dev"]
    run(PYTHON, "-m", "uv", "pip", "install", "--quiet", "--python", PYTHON, *project)
    if npm := shutil.which("npm"):  # Without it, the tests that need Node.js skip.
        run(npm, "ci", "--silent", cwd=ROOT / "tests" / "node")


if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Hundreds of child processes would each compile the SDK again.
    set_up()
    run(PYTHON, "-m", "ruff", "check")
    run(PYTHON, "-m", "ruff", "format", "--check")
    run(PYTHON, "-m", "mypy")
    run(PYTHON.with_name("lint-imports"))
    run(PYTHON, "-m", "pytest", "--numprocesses=3", *sys.argv[1:])
