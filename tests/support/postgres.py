"""A real PostgreSQL for tests, on a free port of the loopback interface."""

import functools
import glob
import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support import ports, servers
from tests.support.cluster import wait_for

PASSWORD = "pg-s3cret"

_numbers = itertools.count(1)


def _programs():
    found = [*sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"), reverse=True), shutil.which("initdb")]
    if not found[0]:
        servers.unavailable("no PostgreSQL server: install Debian's postgresql, or put initdb on PATH")
    return Path(found[0]).resolve().parent


class Postgres:
    def __init__(self, *, synced=False):
        self._sync = f"-cfsync={synced}"

    def __enter__(self):
        self._programs = _programs()
        self._folder = Path(tempfile.mkdtemp(prefix="tailrace-postgres-", dir=servers.parent_folder))
        self._process, self._account = None, {}
        if os.geteuid() == 0:  # which PostgreSQL refuses to be
            nobody = pwd.getpwnam("nobody")
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
        self.port = ports.reserve()
        try:
            (self._folder / "password").write_text(PASSWORD)
            (self._folder / "password").chmod(0o644)
            initdb = [self._programs / "initdb", "-N", "-Upostgres", "-EUTF8", "--no-locale", "--pwfile=password"]
            options = {"cwd": self._folder, "check": True, "stdout": subprocess.DEVNULL}
            subprocess.run([*initdb, "-Apassword", "data"], **options, **self._account)
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def start(self):
        command = [self._programs / "postgres", "-Ddata", f"-p{self.port}", "-h127.0.0.1", "-k", "", self._sync]
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                [*command, "-cTimeZone=Asia/Kolkata"], cwd=self._folder, stderr=log, **self._account
            )
        wait_for(self._answers, (self._folder / "log").read_text)

    def _answers(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        try:
            return self.sql("postgres", "SELECT 1")
        except psycopg.OperationalError:
            return False

    def stop(self):
        if self._process and self._process.poll() is None:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def url(self, database):
        return f"postgresql://postgres:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def sql(self, database, *statements):
        with psycopg.connect(self.url(database), autocommit=True, options="-cTimeZone=UTC") as connection:
            for statement in statements:
                cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def database(self):
        name = f"copy{next(_numbers)}"
        self.sql("postgres", f"CREATE DATABASE {name}")
        return name


@functools.cache
def shared():
    """It lasts as long as the shared MySQL servers."""
    servers.lasting.callback(shared.cache_clear)
    return servers.lasting.enter_context(Postgres())
