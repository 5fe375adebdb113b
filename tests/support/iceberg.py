"""Iceberg destinations for tests, and three readers of them: pyiceberg, ClickHouse, and Iceberg's Java library.

`shared()` is the Java library's REST catalog, from Maven Central, on a free port of the loopback interface.
"""

import functools
import json
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import NoSuchNamespaceError
from sqlalchemy import URL

from tests.support import maven, ports, replicas, servers
from tests.support.cluster import wait_for

_HERE = Path(__file__).parent


class RestCatalog:
    """Its tables are in a local folder. `engine` has the Java library read or compact one."""

    _process = None

    def __enter__(self):
        jars = maven.compiled(_HERE / "IcebergServer.java", maven.classpath(_HERE / "iceberg.pom.xml"))
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="tailrace-iceberg-")), ports.reserve()
        with ExitStack() as undo, (self.folder / "log").open("ab") as log:
            undo.push(self)
            command = [*maven.JAVA, "-Xmx256m", "-cp", jars, "IcebergServer", str(self.port), self.folder]
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
            wait_for(self._listens, (self.folder / "log").read_text)
            undo.pop_all()
        return self

    def _listens(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def __exit__(self, *_):
        if self._process:
            self._process.kill()
            self._process.wait()
        shutil.rmtree(self.folder)

    def engine(self, action, namespace, table):
        """Returns the table's rows. `action` is `rows`, or `compact` to rewrite its data files first."""
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request("GET", f"/engine/{action}?{urlencode({'namespace': namespace, 'table': table})}")
            body = (response := connection.getresponse()).read()
        assert response.status == 200, body.decode()[:3000]
        return json.loads(body)


@functools.cache
def shared():
    """It lasts as long as the shared MySQL servers."""
    servers.lasting.callback(shared.cache_clear)
    return servers.lasting.enter_context(RestCatalog())


def environment(name, settings):
    """The variables that configure pyiceberg's catalog of this name."""
    prefix = f"PYICEBERG_CATALOG__{name.upper()}__"
    return {prefix + key.upper().replace(".", "__").replace("-", "_"): value for key, value in settings.items()}


class Iceberg(replicas.Replica):
    """A destination, read through pyiceberg: the folder `lake`, or else the catalog `lake` with these settings."""

    def __init__(self, folder, settings=None, namespace=None):
        self.folder, self.settings, self._namespace = Path(folder) / "lake", settings, namespace
        self.url = f"iceberg://{'lake' if settings else self.folder}?commit-every=0s"
        self.url += f"&namespace={namespace}" if namespace else ""

    @functools.cached_property
    def catalog(self):
        if self.settings:
            return load_catalog("lake", **self.settings)
        self.folder.mkdir(exist_ok=True)
        uri = URL.create("sqlite", database=str(self.folder / "catalog.db")).render_as_string()
        return load_catalog("tailrace", uri=uri)

    def table(self, db, table):
        return self.catalog.load_table((self._namespace or db, table))

    def tables(self, db):
        try:
            return {name for _, name in self.catalog.list_tables((self._namespace or db,))}
        except NoSuchNamespaceError:
            return set()

    def columns(self, db, table):
        return {field.name for field in self.table(db, table).schema().fields} - {"_tailrace_row"}

    def arrow(self, db, table):
        return self.table(db, table).scan().to_arrow()

    def rows(self, db, table, types):
        return in_oracle_forms(self.arrow(db, table), types)


def in_clickhouse(server, table):
    """A local table's rows as ClickHouse reads them, in Arrow."""
    path = table.location().removeprefix("file://")
    setting = f"iceberg_metadata_file_path = '{table.metadata_location.removeprefix(table.location() + '/')}'"
    data = server.raw(f"SELECT * FROM icebergLocal('{path}', SETTINGS {setting})", "ArrowStream")
    return pa.ipc.open_stream(data).read_all()


def in_oracle_forms(rows, types):
    """Arrow rows in the forms of `oracle`. `types` are the source's, by column."""
    columns = [_values(rows[name], type) for name, type in types.items()]
    return [dict(zip(types, row, strict=True)) for row in zip(*columns, strict=True)]


def _values(array, type):
    """Python has no year 0, so dates are taken as text."""
    if pa.types.is_timestamp(array.type):
        array = pc.replace_substring(array.cast(pa.timestamp("us")).cast(pa.string()), " ", "T")
    elif pa.types.is_temporal(array.type):
        array = array.cast(pa.string())
    convert = {"json": json.loads, "float": replicas.oracle._shortest}.get(
        type, functools.partial(replicas.plain, type)
    )
    return [None if value is None else convert(value) for value in array.to_pylist()]
