"""A throw-away PostgreSQL cluster from Debian's binaries, reachable only through a Unix socket in a private folder.

Import the fixtures into a conftest.py or a test module: `postgresql` is the cluster, and `postgresql_url` names a new
database in it.
"""

import itertools
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest

from tests.support.processes import unavailable


class Cluster:
    def __init__(self, folder):
        if not (found := sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))):
            unavailable("PostgreSQL is not installed")
        self._programs = found[-1].parent
        self._folder = folder
        self._numbers = itertools.count(1)
        # PostgreSQL refuses to run as root. Debian's package makes this account for it.
        self._user = "postgres" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(folder, self._user)
        self._run("initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")

    def start(self):
        settings = f"-c listen_addresses='' -c unix_socket_directories='{self._folder}' -c shared_buffers=16MB"
        self._run("pg_ctl", "start", "--wait", "--log", self._folder / "log", "--options", settings)

    def stop(self):
        """As in a crash: connections are cut, and the next start recovers from the log."""
        if (self._folder / "data" / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def janitor(self):
        """A process that stops and removes the cluster once its stdin closes, as it does however ours ends."""
        script = 'read -r _; "$0" stop --pgdata "$1/data" --wait --mode=immediate >/dev/null 2>&1; rm -rf "$1"'
        command = ["sh", "-c", script, self._programs / "pg_ctl", self._folder]
        return subprocess.Popen(command, stdin=subprocess.PIPE, user=self._user, cwd="/", start_new_session=True)

    def url(self, database="postgres"):
        return f"postgresql://postgres@/{database}?host={quote(str(self._folder))}"

    def new_database(self):
        """Returns its URL."""
        name = f"test{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def _run(self, program, *arguments):
        command = [self._programs / program, "--pgdata", self._folder / "data", *arguments]
        done = subprocess.run(command, user=self._user, cwd=self._folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def running_cluster():
    # Not pytest's folder: a socket's path must be short, and another user must be able to reach it.
    with tempfile.TemporaryDirectory(prefix="mcp-ext-postgresql-") as folder:
        cluster = Cluster(Path(folder))
        with cluster.janitor():
            cluster.start()
            yield cluster


@pytest.fixture(scope="session")
def postgresql():
    with running_cluster() as cluster:
        yield cluster


@pytest.fixture
def postgresql_url(postgresql):
    return postgresql.new_database()
