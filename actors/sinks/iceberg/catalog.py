"""A pyiceberg catalog: the SQLite one in a folder, or one from pyiceberg's configuration."""

import contextlib
import functools
import re
from pathlib import Path
from typing import Any

from pyiceberg import exceptions
from pyiceberg.catalog import Catalog, MetastoreCatalog, load_catalog
from pyiceberg.catalog.sql import IcebergTables, SqlCatalog
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.utils.config import Config
from requests.adapters import HTTPAdapter
from sqlalchemy import URL, delete, update
from strictyaml import YAMLError  # type: ignore[import-untyped]

from tailrace.actors.sinks.base import folder_or_parent
from tailrace.actors.sinks.iceberg.errors import cause_of
from tailrace.actors.sinks.iceberg.files import IDENTITY
from tailrace.actors.sinks.iceberg.storage import DurableFileIO, list_files, make_folder
from tailrace.actors.sinks.iceberg.url import IcebergUrl
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.tables.schema_diff import TableName

TIMEOUT = 30
"""How many seconds a REST catalog or S3 may take to answer."""

_DEFAULTS = {
    "py-io-impl": f"{DurableFileIO.__module__}.{DurableFileIO.__name__}",
    "s3.connect-timeout": "10",
    "s3.request-timeout": "10",
}
_NEW_TABLE = {
    "format-version": "2",
    "write.metadata.delete-after-commit.enabled": "true",
    "write.metadata.previous-versions-max": "5",
}


class IcebergCatalog:
    """The tables of a destination. A folder's catalog is created together with its first table."""

    def __init__(self, url: IcebergUrl) -> None:
        self._url = url
        if url.folder:
            folder_or_parent(Path(url.folder), "iceberg")
        self._folder = Path(url.folder).resolve() if url.folder else None
        self._catalog = None if self._folder else _configured(url.catalog)

    def close(self) -> None:
        """Release the connections."""
        if self._catalog:
            self._catalog.close()

    def _connected(self) -> Catalog:
        if self._catalog is None:
            assert self._folder
            make_folder(self._folder)
            uri = URL.create("sqlite", database=str(self._folder / "catalog.db")).render_as_string()
            self._catalog = SqlCatalog("tailrace", uri=uri, warehouse=f"file://{self._folder}", **_DEFAULTS)
        return self._catalog

    def _is_missing(self) -> bool:
        """Raise if the folder cannot be searched."""
        if self._catalog is None and self._folder:
            try:
                (self._folder / "catalog.db").stat()
            except FileNotFoundError:
                return True
        return False

    def exists(self, name: TableName) -> bool:
        """Return whether the catalog has a table, even one whose files are lost."""
        try:
            return not self._is_missing() and bool(self._connected().load_table(name))
        except (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError):
            return False
        except FileNotFoundError:
            return True

    def load(self, name: TableName) -> Table | None:
        """Return a table as it is now, or None if there is none."""
        if self._is_missing():
            return None
        try:
            table = self._load(name)
        except (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError):
            return None
        except FileNotFoundError as error:
            message = f"{self._url} lacks the metadata file of {'.'.join(name)}: {cause_of(error)}."
            hint = "Put that file back. Iceberg's files name each other by their full paths, so they cannot be moved."
            raise TailraceError(message, code="iceberg.missing_file", hint=hint) from None
        if self._folder and not table.location().startswith(f"file://{self._folder}/"):
            raise TailraceError(
                f"{self._url} is a copy of another folder: {'.'.join(name)} has its files in {table.location()}.",
                code="iceberg.copied_folder",
                hint="Iceberg's files name each other by their full paths. Use the original folder, or an empty one.",
            )
        return table

    def _load(self, name: TableName) -> Table:
        """Other commits may delete a metadata file between the catalog's answer and the reading of that file."""
        for _ in range(2):
            with contextlib.suppress(FileNotFoundError):
                return self._connected().load_table(name)
        return self._connected().load_table(name)

    def free_location(self, name: TableName, identity: str) -> str | None:
        """Return a folder for a new table, or None if the catalog is a service that chooses one."""
        catalog = self._connected()
        if not isinstance(catalog, MetastoreCatalog):
            return None
        base = None
        with contextlib.suppress(exceptions.NoSuchNamespaceError):
            base = catalog.load_namespace_properties(name[:1]).get("location")
        if not base and not catalog.properties.get("warehouse"):
            message = f"pyiceberg's catalog {catalog.name} has no warehouse, so a new table has no location."
            raise UsageError(message, code="iceberg.configuration", hint="Set warehouse in its configuration.")
        base = base or f"{catalog.properties['warehouse'].rstrip('/')}/{_folder_name(name[0])}"
        location = f"{base.rstrip('/')}/{_folder_name(name[1])}"
        # A table keeps its folder when it is renamed, and readers without a catalog expect one table in a folder.
        is_taken = list_files(catalog._load_file_io(location=location), f"{location}/metadata")
        return f"{location}-{identity[:8]}" if is_taken else location

    def stage(self, name: TableName, schema: Schema, identity: str) -> Table:
        """Return a table that is not in the catalog, so that files can be written for it before `create`."""
        self._create_namespace(name)
        location, properties = self.free_location(name, identity), {**_NEW_TABLE, IDENTITY: identity}
        return self._connected().create_table_transaction(name, schema, location, properties=properties)._table

    def create(self, name: TableName, schema: Schema, identity: str, location: str | None = None) -> None:
        """Create an empty table, unless one has this name. Its fields are numbered from 1."""
        self._create_namespace(name)
        location, properties = location or self.free_location(name, identity), {**_NEW_TABLE, IDENTITY: identity}
        with contextlib.suppress(exceptions.TableAlreadyExistsError):
            self._connected().create_table(name, schema, location, properties=properties)

    def _create_namespace(self, name: TableName) -> None:
        """It is looked up first, because the account may lack the right to create one."""
        if not self._connected().namespace_exists(name[:1]):
            self._connected().create_namespace_if_not_exists(name[:1])

    def drop(self, table: Table) -> None:
        """Remove a table from the catalog. A SQL catalog does so only if the table is as it was loaded."""
        if not self._change_row(table, delete(IcebergTables)):
            with contextlib.suppress(exceptions.NoSuchTableError):
                self._connected().drop_table(table.name())

    def rename(self, table: Table, new: TableName) -> None:
        """Rename a table. A SQL catalog does so only if the table is as it was loaded."""
        self._create_namespace(new)
        if not self._change_row(table, update(IcebergTables).values(table_namespace=new[0], table_name=new[1])):
            with contextlib.suppress(exceptions.NoSuchTableError):
                self._connected().rename_table(table.name(), new)

    def _change_row(self, table: Table, statement: Any) -> bool:
        """Return False if it is no SQL catalog. pyiceberg's own drop and rename take no condition."""
        if not isinstance(catalog := self._connected(), SqlCatalog):
            return False
        namespace, name = table.name()
        row = {"table_namespace": namespace, "table_name": name, "metadata_location": table.metadata_location}
        with catalog.engine.begin() as connection:
            if not connection.execute(statement.filter_by(catalog_name=catalog.name, **row)).rowcount:
                raise exceptions.CommitFailedException(f"another process has changed {namespace}.{name}")
        return True


def _folder_name(name: str) -> str:
    """Engines disagree on percent escapes in a location, so other characters become `_x` and their code."""
    return re.sub(r"[^A-Za-z0-9_-]", lambda found: f"_x{ord(found[0]):X}", name)[:200]


def _configured(name: str) -> Catalog:
    """Return the catalog that .pyiceberg.yaml or the PYICEBERG_CATALOG__ variables describe."""
    hint = (
        f"Describe it in ~/.pyiceberg.yaml, or in variables such as PYICEBERG_CATALOG__{name.upper()}__URI. "
        f"For a folder, write iceberg:///ABSOLUTE/PATH or iceberg://./{name}."
    )
    _limit_http_requests()
    try:
        settings: Any = Config().get_catalog_config(name)
        if settings:
            return load_catalog(name, **_DEFAULTS | settings)
        problem = "does not exist"
    except YAMLError:
        problem = "is in a file that is not valid YAML"
    except exceptions.NotInstalledError as error:
        problem, hint = f"needs another package: {cause_of(error)}", "Install it into Tailrace's environment."
    except (ValueError, exceptions.NoSuchPropertyException) as error:
        # These messages may go on to quote the settings.
        problem = f"cannot be used: {cause_of(error).partition(':')[0]}"
    raise UsageError(f"pyiceberg's catalog {name} {problem}.", code="iceberg.configuration", hint=hint)


@functools.cache
def _limit_http_requests() -> None:
    """Give a timeout to this process's requests that have none. pyiceberg sets none, and has no setting for it."""
    send = HTTPAdapter.send

    def send_in_time(self: HTTPAdapter, request: Any, **options: Any) -> Any:
        options["timeout"] = options.get("timeout") or TIMEOUT
        return send(self, request, **options)

    HTTPAdapter.send = send_in_time  # type: ignore[method-assign,assignment]
