"""Real servers for tests: `shared` ones, which a test must leave as it found them, and a test's `own`."""

import functools
import itertools
import os
import shutil
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pymysql
import pytest

from tailrace.demo import programs
from tailrace.demo.server import ThrowawayServer, full_metadata
from tests.support import mariadb118, ports

FLAVOURS = ("mysql57", "mysql80", "mysql84", "mysql96", "mariadb")
NEWER_MARIADB = "mariadb118"
"""One more flavour for `own` and `shared`. The `flavour` of its servers is "mariadb", as for the system's own."""
OTHER_VERSIONS = ("mysql57", "mysql80", "mysql96", NEWER_MARIADB)
"""Only tests with the marker `extended` may use these, so that `bin/test` needs one MySQL and one MariaDB."""

FRUGAL_OPTIONS = (
    "--loose-innodb-log-writer-threads=OFF",
    "--loose-innodb-log-spin-cpu-pct-hwm=0",
    "--innodb-sync-spin-loops=0",
    "--innodb-log-buffer-size=16M",
    "--innodb-flush-method=nosync",
)
"""InnoDB then neither spins nor syncs, and takes a quarter less CPU. Commits still survive a kill of the server."""
_MEMORY, _MEMORY_NEEDED = "/dev/shm", 12 << 30

default_options = ()
"""pytest sets this to `FRUGAL_OPTIONS`. Benchmarks measure servers without them."""
parent_folder = None
"""Where servers of any kind keep their data. pytest sets this to `memory_folder()`; None is the temporary folder."""
may_use_other_versions = True
lasting = ExitStack()
_shared = {}
_numbers = itertools.count(1)


def memory_folder():
    """Return /dev/shm if it has plenty of room. On a disk, the syncs of a DDL statement take most of its time."""
    with suppress(OSError):
        available = int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) * 1024
        if min(available, shutil.disk_usage(_MEMORY).free) > _MEMORY_NEEDED and os.access(_MEMORY, os.W_OK):
            return _MEMORY
    return None


def execute(connection, statements):
    """Runs each statement, a text or a pair of text and values to bind; returns the rows of the last."""
    with connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(*statement if isinstance(statement, tuple) else [statement])
        return list(cursor.fetchall())


class Server(ThrowawayServer):
    def __init__(self, program, *options):
        super().__init__(program, *default_options, *options)
        self.flavour = program.flavour
        self.port = ports.reserve()
        self.parent_folder = parent_folder

    def connect(self, **options):
        defaults = {"user": "root", "autocommit": True, "charset": "utf8mb4", "max_allowed_packet": 1 << 30}
        # A TLS context costs more than the rest of a connection.
        return pymysql.connect(host="127.0.0.1", port=self.port, **defaults | (options or {"ssl_disabled": True}))

    def sql(self, *statements):
        """Runs the statements in one new connection."""
        with self.connect() as connection:
            return execute(connection, statements)

    def position(self):
        """The end of the binlog, as `file:offset`."""
        renamed = not self.program.mariadb and self.program.version >= (8, 2)
        file, offset, *_ = self.sql("SHOW BINARY LOG STATUS" if renamed else "SHOW MASTER STATUS")[0]
        return f"{file}:{offset}"

    def database(self, name=None):
        return Database(self, name or f"db{next(_numbers):04}")


class Database:
    """A new database and one lasting connection to it, in UTC."""

    def __init__(self, server, name):
        self.server = server
        self.name = name
        self.url = f"{server.url}/{name}"
        self.connection = None
        server.sql(f"CREATE DATABASE {quoted(name)} CHARACTER SET utf8mb4")

    def sql(self, *statements):
        if self.connection is None:
            self.connection = self.server.connect()
            execute(self.connection, [f"USE {quoted(self.name)}", "SET time_zone='+00:00'"])
        return execute(self.connection, statements)

    def close(self):
        """Ends the connection; the next `sql` makes a new one."""
        if self.connection is not None:
            with suppress(pymysql.Error):
                self.connection.close()
            self.connection = None


def quoted(name):
    return "`" + name.replace("`", "``") + "`"


def unavailable(reason):
    """CI must run everything; elsewhere a developer may lack a server."""
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@functools.cache
def _obtain(flavour):
    try:
        if flavour == NEWER_MARIADB:
            return mariadb118.obtain()
        return programs.obtain(flavour, functools.partial(print, file=sys.stderr))
    except programs.NoServerError as error:
        return error


def _check_marker(flavour):
    if flavour in OTHER_VERSIONS and not may_use_other_versions:
        pytest.fail(f"a test that uses {flavour} needs @pytest.mark.other_version", pytrace=False)


def program(flavour):
    _check_marker(flavour)
    if isinstance(found := _obtain(flavour), Exception):
        unavailable(f"no {flavour} server: {found}")
    return found


def own(flavour="mysql84", *options, full=False):
    """A server for `with`. `full` turns on GTIDs and full row metadata; without it, it is as servers come."""
    found = program(flavour)
    return Server(found, "--default-time-zone=+05:30", *(full_metadata(found) if full else ()), *options)


def shared(flavour="mysql84", full=False):
    """A server that lasts as long as this pytest process."""
    _check_marker(flavour)
    if (flavour, full) not in _shared:
        _shared[flavour, full] = lasting.enter_context(own(flavour, full=full))
    return _shared[flavour, full]


def stop_shared():
    _shared.clear()
    lasting.close()


if __name__ == "__main__":
    for each in (*FLAVOURS, NEWER_MARIADB):
        if isinstance(obtained := _obtain(each), Exception):
            sys.exit(f"no {each} server: {obtained}")
        with Server(obtained) as server:
            print(f"{server.program} starts")
