"""Keeps each table in an index behind an alias, with one document for each row."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.actors.sinks.arrow.changes import Changes
from tailrace.actors.sinks.arrow.conversion import ColumnValueError
from tailrace.actors.sinks.arrow.interface import Intent
from tailrace.actors.sinks.arrow.writer import ArrowWriter
from tailrace.actors.sinks.opensearch.bulk import AliasGoneError, refill_hint, send_all
from tailrace.actors.sinks.opensearch.changes import ChangeWriter
from tailrace.actors.sinks.opensearch.connection import NO_INDEX, OpenSearchConnection
from tailrace.actors.sinks.opensearch.documents import bulk_bodies, rows_of
from tailrace.actors.sinks.opensearch.indexes import HIDDEN, IndexCatalog, add_alias, remove_alias
from tailrace.actors.sinks.opensearch.metadata import MetadataIndex
from tailrace.actors.sinks.opensearch.names import IndexNames, field_name, new_token
from tailrace.actors.sinks.opensearch.search import DocumentReader
from tailrace.actors.sinks.opensearch.types import keeps_documents, mapping_of
from tailrace.actors.sinks.opensearch.url import OpenSearchUrl
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Column
from tailrace.protocol.tables.schema_diff import DestinationTable, SchemaDiff, TableName
from tailrace.protocol.tables.values import UnstorableValueError


class OpenSearchWriter(ArrowWriter):
    """Writes to OpenSearch or Elasticsearch, with the requests that both have.

    An intent's `action` is `replay`, `replace`, `map`, `rename` or `drop`. It names indexes, whose names are never used
    again, and the private aliases that must still exist.
    """

    keyless_tables = False
    keeps_sequences = True
    key_purpose = "A document's _id is its row's key, and an update or a delete finds it by that."
    folds_column_case = False

    def __init__(self, url: OpenSearchUrl, stream_name: str) -> None:
        super().__init__(str(url), url.settings, stream_name)
        self._connection = OpenSearchConnection(url)
        self._names = IndexNames(url.prefix, stream_name)
        self._catalog = IndexCatalog(self._connection, self._names)
        self._unfinished = ""
        """The private alias of an index that is being filled, or that a failure has left."""
        self.connect(write=False)

    def connect(self, *, write: bool) -> None:
        self._metadata = MetadataIndex(self._connection, self._names)
        self._changes = ChangeWriter(self._connection, self._names, self._catalog, self._metadata)

    def disconnect(self) -> None:
        """Refresh first, so that a search right after the run finds all its rows."""
        written, self._changes.written = self._changes.written, set()
        with suppress(TailraceError):
            while written and self._connection.is_responding:
                self._connection.request("POST", written.pop(), "_refresh", allow=[NO_INDEX])
        self._connection.close()

    def load_record(self) -> tuple[int, str]:
        return self._metadata.load_record()

    def store_record(self, number: int, text: str) -> bool:
        return self._metadata.store_record(number, text)

    def clean_up(self) -> None:
        self._changes.fence_earlier_writers(self.version)

    def after_commit(self, tables: Sequence[DestinationTable]) -> None:
        self._connection.reset_timeout()

    # Names and values

    def format_name(self, name: TableName) -> str:
        return self._names.alias(name)

    def table_exists(self, name: TableName) -> bool:
        return bool(self._catalog.aliases(self.format_name(name)))

    def _index_of(self, name: TableName) -> str:
        if not (index := self._catalog.resolve(self.format_name(name))):
            raise self._missing(name)
        return index

    def _missing(self, name: TableName) -> TailraceError:
        return self._connection.unavailable(f"it no longer has {self.format_name(name)}")

    def check_array(self, table: DestinationTable, column: Column, array: pa.ChunkedArray) -> None:
        if pa.types.is_floating(array.type) and not pc.all(pc.is_finite(array), min_count=0).as_py():
            raise UnstorableValueError("an infinity or a NaN")

    # Rows

    def scan(self, table: DestinationTable, columns: Sequence[Column], where: pa.Table | None) -> Iterator[pa.Table]:
        if not (index := self._catalog.describe(alias := self.format_name(table.name))):
            raise self._missing(table.name)
        for documents in DocumentReader(self._connection, index, table.schema, columns).read(where):
            try:
                yield rows_of(columns, documents)
            except ColumnValueError as error:
                raise TailraceError(
                    f"a document of {alias} in {self.name} has a value in {error.column.name} that is not of its type.",
                    code="opensearch.foreign_document",
                    hint=f"Keep other programs and ingest pipelines from changing that field, and {refill_hint(alias)}",
                ) from None

    def prepare_changes(self, table: DestinationTable, changes: Changes) -> Intent | None:
        return self._changes.prepare(self._index_of(table.name), self.format_name(table.name), changes, self.version)

    # Schema changes

    def prepare_replace(self, table: DestinationTable, rows: Iterator[pa.Table]) -> Intent:
        alias, private = self.format_name(table.name), self._names.private("Build", self.version, new_token())
        old = self._catalog.describe(alias)
        with self._building(private):
            new = self._catalog.create(table, private, old)
            for piece in rows:
                send_all(self._connection, private, bulk_bodies(table.schema, piece, self.version), self.version, alias)
            self._connection.request("POST", new.name, "_refresh")
        aliases = {alias: HIDDEN} if table.is_staging else {alias: {}, **new.aliases}
        replaced = {"old": old and old.name, "private": private, "aliases": aliases, "is_hidden": table.is_staging}
        return {"action": "replace", "index": new.name, **replaced}

    @contextmanager
    def _building(self, private_alias: str) -> Iterator[None]:
        """Delete the index with this alias after a failure. A rewrite is tried again before `clean_up` is called."""
        self._delete_unfinished()
        self._unfinished = private_alias
        try:
            yield
            self._unfinished = ""
        except AliasGoneError:
            raise self._connection.unavailable("a new index was deleted while it was being filled") from None
        finally:
            if self._connection.is_responding:
                self._delete_unfinished()

    def _delete_unfinished(self) -> None:
        if self._unfinished and (index := self._catalog.resolve(self._unfinished)):
            self._catalog.delete(index)
        self._unfinished = ""

    def prepare_alter(self, table: DestinationTable, diff: SchemaDiff) -> Intent | None:
        """Only new columns without a value, and wider types, leave the documents as they are."""
        old, index = table.schema, self._catalog.describe(self.format_name(table.name))
        is_filled = any(value is not None for value in diff.fills.values())
        if not index or is_filled or diff.dropped(old) or diff.changes_key(old):
            return None
        added = {field_name(column.name): mapping_of(column) for column in diff.added()}
        # Documents may have values in a field that is mapped already.
        if added.keys() & index.fields.keys() or not all(keeps_documents(*pair) for pair in diff.pairs(old)):
            return None
        return {"action": "map", "index": index.name, "fields": added}

    def prepare_rename(self, old: TableName, new: TableName) -> Intent:
        index, private = self._index_of(old), self._names.private("Rename", self.version, new_token())
        if not self._catalog.change_aliases(add_alias(index, private, HIDDEN)):
            raise self._missing(old)
        aliases = {"old": self.format_name(old), "new": self.format_name(new), "private": private}
        return {"action": "rename", "index": index, **aliases}

    def prepare_drop(self, name: TableName) -> Intent:
        return {"action": "drop", "index": self._index_of(name)}

    def apply(self, intent: Intent) -> None:
        action, index, catalog = intent["action"], intent["index"], self._catalog
        if action == "replay":
            self._changes.replay(intent)
        elif (aliases := catalog.aliases(index).get(index)) is None:
            return
        elif action == "drop":
            catalog.delete(index)
        elif action == "map":
            catalog.put_mapping(index, {"properties": intent["fields"]})
        elif action == "rename":
            removed = (remove_alias(index, intent[each]) for each in ("private", "old"))
            if intent["private"] in aliases:
                catalog.change_aliases(*removed, add_alias(index, intent["new"], aliases.get(intent["old"], {})))
        else:
            self._replace(intent)

    def _replace(self, intent: Intent) -> None:
        """Give the new index all aliases of the old one, and delete that, in one step."""
        index, old, private, catalog = intent["index"], intent["old"], intent["private"], self._catalog
        while private in catalog.aliases(index).get(index, ()):
            earlier = catalog.aliases(old).get(old) if old else None
            aliases = intent["aliases"] | dict(earlier or {})
            added = [add_alias(index, name, each) for name, each in aliases.items() if not self._names.is_private(name)]
            deleted = [] if earlier is None else [{"remove_index": {"index": old}}]
            catalog.change_aliases(remove_alias(index, private), *deleted, *added)
        if not intent["is_hidden"]:
            self._connection.request("PUT", index, "_settings", body={"index.hidden": False}, allow=[NO_INDEX])
