"""New Python environments outside the checkout, and the things that users install into them."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from tests.support.processes import require_program

ROOT = Path(__file__).parents[2]
UV = find_uv_bin()


def run(*command, cwd=None, env=None):
    """The stdout of a command that must succeed, and that cannot import from the checkout."""
    variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    variables |= {name: str(value) for name, value in (env or {}).items()}
    done = subprocess.run(command, cwd=cwd, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def copy_of_checkout(folder):
    """A new git repository that holds the working tree's files, committed or not."""
    git = require_program("git")
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__", "node_modules"))
    run(git, "init", "--quiet", cwd=folder)
    run(git, "add", "--all", cwd=folder)
    own_settings = {"GIT_CONFIG_GLOBAL": os.devnull}  # The user's may ask for a signature.
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    run(git, *identity, "commit", "--quiet", "--message", "Copy", cwd=folder, env=own_settings)
    return folder


def build_wheel(project, folder):
    run(UV, "build", "--quiet", "--wheel", "--out-dir", folder, project)
    [wheel] = folder.glob("*.whl")
    return wheel


@dataclass(frozen=True)
class Environment:
    folder: Path

    @classmethod
    def create(cls, folder, *requirements):
        """A virtual environment that has pip only if `requirements` name it."""
        run(UV, "venv", "--quiet", "--python", sys.executable, folder)
        environment = cls(folder)
        run(UV, "pip", "install", "--quiet", "--python", environment.program("python"), *requirements)
        return environment

    def program(self, name):
        return self.folder / ("Scripts" if os.name == "nt" else "bin") / name

    def run(self, name, *arguments, env=None):
        return run(self.program(name), *arguments, cwd=self.folder.parent, env=env)
