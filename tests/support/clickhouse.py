"""A real ClickHouse engine for tests, on a free port of the loopback interface: `shared()`, or `with ClickHouse()`.

No recent server is packaged for Debian or conda-forge, so this is chDB behind `clickhouse_http.py`. It can read any
local file, as in `file('/path/*.parquet')`. Only `icebergLocal('/path')` is limited, to the engine's `working_folder`.
"""

import base64
import functools
import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

from tailrace.demo import programs
from tests.support import ports, servers
from tests.support.cluster import wait_for

PACKAGE = "chdb-core==26.11.1"
OLDER_PACKAGE = "chdb-core==26.1.0"
"""Its dates reach only from 1900 to 2299."""
PASSWORD = "ch-s3cret"

_numbers = itertools.count(1)


class QueryError(Exception):
    """The engine refused a statement."""


@functools.cache
def library(package=PACKAGE):
    """Fetches chDB once, without pandas, and returns the folder from which it is imported."""
    folder = programs.cache() / package.replace("==", "-")
    with programs.locked(folder), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        if not folder.exists():
            install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--only-binary=:all:", package]
            done = subprocess.run([*install, "--target", f"{scratch}/library"], capture_output=True, text=True)
            if done.returncode:
                servers.unavailable(f"chDB could not be fetched: {done.stderr[-2000:]}")
            Path(scratch, "library").rename(folder)
    return folder


def quoted(name):
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"


class ClickHouse:
    """With `tls`, a pair of a certificate's and a key's file, only clients other than `sql` can reach it."""

    def __init__(self, *, tls=(), package=PACKAGE, working_folder=None):
        self._tls, self._package, self._working_folder = tls, package, working_folder
        self.process = None

    def __enter__(self):
        self._library = library(self._package)
        self._folder = Path(tempfile.mkdtemp(prefix="tailrace-clickhouse-"))
        self.port = ports.reserve()
        with ExitStack() as undo:
            undo.push(self)
            self.start()
            undo.pop_all()
        return self

    def start(self):
        front = Path(__file__).with_name("clickhouse_http.py")
        command = [sys.executable, "-P", front, str(self.port), self._folder / "data", PASSWORD, *self._tls]
        environment = os.environ | {"PYTHONPATH": str(self._library), "TZ": "Asia/Kolkata"}
        environment["AWS_EC2_METADATA_DISABLED"] = "true"
        with (self._folder / "log").open("ab") as log:
            folder = self._working_folder or self._folder
            self.process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        wait_for(self._listens, (self._folder / "log").read_text)

    def _listens(self):
        assert self.process.poll() is None, (self._folder / "log").read_text()
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self._folder)

    def url(self, database=""):
        return f"clickhouse://default:{PASSWORD}@127.0.0.1:{self.port}/{database}".removesuffix("/")

    def raw(self, statement, format="TSV", **settings):
        """The bytes of a statement's result, in one of ClickHouse's formats, such as `ArrowStream`."""
        login = {"Authorization": "Basic " + base64.b64encode(f"default:{PASSWORD}".encode()).decode()}
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=150)) as connection:
            connection.request(
                "POST", "/?" + urlencode({"default_format": format} | settings), statement.encode(), login
            )
            response = connection.getresponse()
            body = response.read()
        if response.status != 200:
            raise QueryError(body.decode(errors="replace"))
        return body

    def dicts(self, statement, **settings):
        """The rows as JSON gives them. Decimals, dates and times are text; select binary values with `hex`."""
        exact = {"output_format_json_quote_decimals": 1, "output_format_decimal_trailing_zeros": 1}
        exact["output_format_json_quote_64bit_integers"] = 0
        return [json.loads(line) for line in self.raw(statement, "JSONEachRow", **exact | settings).splitlines()]

    def sql(self, *statements, **settings):
        """Runs each statement, and returns the rows of the last as tuples of the values that `dicts` gives."""
        for statement in statements:
            rows = self.dicts(statement, **settings)
        return [tuple(row.values()) for row in rows]

    def database(self):
        name = f"copy{next(_numbers)}"
        self.sql(f"CREATE DATABASE {name}")
        return name


@functools.cache
def shared():
    """It lasts as long as the shared MySQL servers."""
    servers.lasting.callback(shared.cache_clear)
    return servers.lasting.enter_context(ClickHouse())


if __name__ == "__main__":
    print(library(), library(OLDER_PACKAGE))
