"""Keeps tables in an Iceberg catalog."""

import contextlib
import math
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import pyarrow as pa
from cachetools import LRUCache
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.types import NestedField

from tailrace.actors.sinks.arrow.changes import Changes
from tailrace.actors.sinks.arrow.conversion import arrow_schema
from tailrace.actors.sinks.arrow.interface import Intent
from tailrace.actors.sinks.arrow.writer import ArrowWriter
from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.iceberg import maintenance
from tailrace.actors.sinks.iceberg.bounds import KeyRanges
from tailrace.actors.sinks.iceberg.catalog import IcebergCatalog
from tailrace.actors.sinks.iceberg.errors import translating_errors
from tailrace.actors.sinks.iceberg.files import IDENTITY, ForeignFileError, StepFiles, file_schema, regroup, write_data
from tailrace.actors.sinks.iceberg.intents import START_OVER, apply_intent, intent_for, missing_file
from tailrace.actors.sinks.iceberg.merge import write_changes
from tailrace.actors.sinks.iceberg.positions import DeletedRows
from tailrace.actors.sinks.iceberg.record import RecordTable
from tailrace.actors.sinks.iceberg.snapshots import TableContents
from tailrace.actors.sinks.iceberg.types import cast, iceberg_type, promotes, require_storable, schema_for
from tailrace.actors.sinks.iceberg.url import IcebergUrl
from tailrace.actors.sinks.tables.settings import fill_template
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Column
from tailrace.protocol.tables.schema_diff import DestinationTable, SchemaDiff, TableName, widens


class IcebergWriter(ArrowWriter):
    """Prepares a change by writing its files, and applies it as one snapshot of the table."""

    _catalog: IcebergCatalog
    _record: RecordTable

    def __init__(self, url: IcebergUrl, stream_name: str) -> None:
        super().__init__(str(url), url.settings, stream_name)
        self._url = url
        self.reserved_names = [(_namespace(url.own_namespace), "_tailrace_cursor")]
        self._connection = contextlib.ExitStack()
        self._looked_up: LRUCache[tuple[TableName, int], DeletedRows] = LRUCache(8)
        """The snapshots that were last scanned, by table and version. A commit's cascades make many lookups."""

    def name_for(self, db: str, table: str) -> TableName:
        return _namespace(fill_template(self._url.namespace, db, table)), super().name_for(db, table)[1]

    def connect(self, *, write: bool) -> None:
        with translating_errors(self.name):
            self._catalog = self._connection.enter_context(contextlib.closing(IcebergCatalog(self._url)))
            self._record = RecordTable(self._catalog, self.reserved_names[0])

    def disconnect(self) -> None:
        self._looked_up.clear()
        self._connection.close()

    def load_record(self) -> tuple[int, str]:
        with translating_errors(self.name):
            return self._record.load()

    def store_record(self, number: int, text: str) -> bool:
        with translating_errors(self.name):
            return self._record.store(number, text)

    def table_exists(self, name: TableName) -> bool:
        with translating_errors(self.name):
            return self._catalog.exists(name)

    def check_array(self, table: DestinationTable, column: Column, array: pa.ChunkedArray) -> None:
        require_storable(column, array)

    def scan(self, table: DestinationTable, columns: Sequence[Column], where: pa.Table | None) -> Iterator[pa.Table]:
        with self._working_on(table.name):
            key = table.name, self.version
            deleted = self._looked_up.get(key) if where is not None else None
            self._looked_up[key] = deleted = deleted or DeletedRows(TableContents(self._load(table.name)))
            stored, schema = deleted.contents.table, arrow_schema(columns)
            fields = [self._field(stored, column.name) for column in columns]
            ranges = KeyRanges({} if where is None else self._in_file_types(stored, where))
            files = filter(ranges.may_be_in_file, deleted.contents.data)
            pieces = chain.from_iterable(deleted.live_rows(file, fields, ranges=ranges) for file in files)
            try:
                for rows in regroup(pieces):
                    yield pa.Table.from_arrays(list(map(cast, rows.columns, schema.types)), schema=schema)
            except FileNotFoundError:
                if self._load(table.name).metadata_location == stored.metadata_location:
                    raise
                message = f"a snapshot of {self.format_name(table.name)} expired while it was read from {self.name}."
                raise UnavailableError(message) from None

    def _in_file_types(self, table: Table, where: pa.Table) -> dict[NestedField, pa.ChunkedArray]:
        """A column is left out if the table could not even store one of its values."""
        values = {}
        for field in (self._field(table, name) for name in where.column_names):
            with contextlib.suppress(pa.ArrowInvalid):
                values[field] = cast(where[field.name], file_schema([field]).types[0])
        return values

    def prepare_changes(self, table: DestinationTable, changes: Changes) -> Intent:
        with self._working_on(table.name):
            files = self._next_step(self._load(table.name))
            self._require_columns(files.table, table)
            key = [self._field(files.table, name) for name in table.schema.key]
            data, keys = write_changes(files, key, changes)
            ids = [field.field_id for field in key]
            return intent_for("changes", table.name, files, data=data, keys=keys, key=ids, rewrites=self._url.rewrites)

    def prepare_replace(self, table: DestinationTable, rows: Iterator[pa.Table]) -> Intent:
        with self._working_on(table.name):
            if (stored := self._catalog.load(table.name)) is None:
                return self._prepare_create(table, rows)
            earlier = {field.name: field for field in stored.schema().fields}
            schema = self._checked(stored, schema_for(table.schema, earlier, stored.metadata.last_column_id))
            files = self._next_step(stored)
            data = write_data(files, schema.fields, rows)
            return intent_for("replace", table.name, files, schema=schema.model_dump_json(), data=data)

    def _prepare_create(self, table: DestinationTable, rows: Iterable[pa.Table]) -> Intent:
        identity, schema = uuid.uuid4().hex, schema_for(table.schema, {}, 0)
        pieces, location, data = filter(len, rows), None, []
        if (first := next(pieces, None)) is not None:
            staged = self._catalog.stage(table.name, schema, identity)
            location = staged.location()
            data = write_data(StepFiles(staged, self.committing_stream), schema.fields, chain([first], pieces))
        permit = self._record.location(f"{identity}.permit")
        self._record.table().io.new_output(permit).create(overwrite=True).close()
        step = {"table": list(table.name), "identity": identity, "stream": self.committing_stream, "step": 1}
        details = {"schema": schema.model_dump_json(), "data": data, "location": location, "permit": permit}
        return {"action": "replace", **step, **details}

    def prepare_alter(self, table: DestinationTable, diff: SchemaDiff) -> Intent | None:
        kept = diff.pairs(table.schema)
        if any(value is not None for value in diff.fills.values()) or diff.changes_key(table.schema):
            return None
        if not all(_keeps_files(old, new) for old, new in kept):
            return None
        with self._working_on(table.name):
            stored = self._load(table.name)
            earlier = {new.name: self._field(stored, old.name) for old, new in kept}
            if not all(promotes(earlier[new.name].field_type, iceberg_type(new)) for _, new in kept):
                return None
            schema = schema_for(diff.schema, earlier, stored.metadata.last_column_id)
            ours = {column.name for column in (*table.schema.columns, *diff.schema.columns)}
            users = [field for field in stored.schema().fields if field.name not in ours]
            schema = Schema(*schema.fields, *users, identifier_field_ids=schema.identifier_field_ids)
            files = self._next_step(stored)
            return intent_for("alter", table.name, files, schema=self._checked(stored, schema).model_dump_json())

    def prepare_drop(self, name: TableName) -> Intent:
        with self._working_on(name):
            if (stored := self._catalog.load(name)) is None:
                return {"action": "drop", "table": list(name), "identity": None}
            return intent_for(
                "drop", name, StepFiles(stored, self.committing_stream), purges=IDENTITY in stored.properties
            )

    def prepare_rename(self, old: TableName, new: TableName) -> Intent:
        with self._working_on(old):
            return intent_for("rename", old, self._next_step(self._load(old)), to=list(new))

    def apply(self, intent: Intent) -> None:
        self._looked_up.clear()
        with self._working_on(tuple(intent["table"])):
            apply_intent(self._catalog, self._record, intent)

    def after_commit(self, tables: Sequence[DestinationTable]) -> None:
        for table in tables:
            # Whatever another engine or stream gets in the way of is done after the table's next commit.
            with self._working_on(table.name), contextlib.suppress(CommitFailedException, FileNotFoundError):
                if stored := self._catalog.load(table.name):
                    maintenance.compact(StepFiles(stored, self.stream_name))
                    if self._url.expire_after < math.inf:
                        maintenance.expire(StepFiles(stored, self.stream_name), self._url.expire_after)

    @contextlib.contextmanager
    def _working_on(self, name: TableName) -> Iterator[None]:
        with translating_errors(self.name):
            try:
                yield
            except FileNotFoundError as error:
                raise missing_file(name, error) from None
            except ForeignFileError as error:
                hint = "Have that engine rewrite the table's files as Parquet, without delete files."
                raise self._changed(name, f"it has {error}", hint) from None

    def _changed(self, name: TableName, problem: str, hint: str = "Undo that change.") -> TailraceError:
        message = f"another engine has changed {self.format_name(name)} in {self.name}: {problem}."
        return TailraceError(message, code="iceberg.foreign_change", hint=f"{hint} {START_OVER}")

    def _load(self, name: TableName) -> Table:
        """A table that was dropped is repaired when the writer is opened again."""
        if (table := self._catalog.load(name)) is None:
            raise UnavailableError(f"{self.name} no longer has the table {self.format_name(name)}.")
        return table

    def _next_step(self, table: Table) -> StepFiles:
        """Return the next step of a table, unless Tailrace must not write to it."""
        name = table.name()[0], table.name()[-1]
        if IDENTITY not in table.properties:
            hint = "If it is another table than Tailrace's, rename it and run again."
            raise self._changed(name, f"it lacks the property {IDENTITY}, which Tailrace's tables have", hint)
        if table.format_version != 2:
            raise self._changed(name, f"its format version is {table.format_version}, and Tailrace writes only 2")
        return StepFiles(table, self.committing_stream)

    def _field(self, table: Table, name: str) -> NestedField:
        if field := next((each for each in table.schema().fields if each.name == name), None):
            return field
        raise self._changed((table.name()[0], table.name()[-1]), f"it has no column {name}")

    def _require_columns(self, stored: Table, table: DestinationTable) -> None:
        types = {field.name: field.field_type for field in stored.schema().fields}
        for column in table.schema.columns:
            wanted, found = iceberg_type(column), types.get(column.name) or self._field(stored, column.name).field_type
            if not promotes(wanted, found):
                raise self._changed(table.name, f"its column {column.name} is {found}, not {wanted}")

    def _checked(self, stored: Table, schema: Schema) -> Schema:
        """Return the table's next schema, unless it lacks a field by which a user has partitioned or sorted it."""
        for id in [each.source_id for each in stored.spec().fields] + [
            each.source_id for each in stored.sort_order().fields
        ]:
            if id not in schema.field_ids:
                name, column = ".".join(stored.name()), stored.schema().find_column_name(id)
                raise TailraceError(
                    f"cannot drop or replace {name}.{column} in {self.name}: the table is partitioned or sorted by it.",
                    code="table.dependent_object",
                    hint="Remove that column from the table's partition spec and sort order, and run again.",
                )
        return schema


def _keeps_files(old: Column, new: Column) -> bool:
    """Return whether the values in the files are those of the new column too."""
    return promotes(iceberg_type(old), iceberg_type(new)) and (
        arrow_schema([old]).types == arrow_schema([new]).types or widens(old, new)
    )


def _namespace(name: str) -> str:
    """Catalogs split a namespace at its dots, and strip the spaces around it."""
    return re.sub(r"[.\x1f]|^\s|\s$", lambda found: f"_x{ord(found[0]):X}", name)
