"""The metadata record, which is the summary of the only snapshot of a table without rows."""

# pyiceberg's models also take their fields by Python's names, and mypy knows only their names in JSON.
# mypy: disable-error-code="call-arg"

import uuid

from pyiceberg.exceptions import CommitFailedException
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation, Summary
from pyiceberg.table.update import RemoveSnapshotsUpdate
from pyiceberg.types import LongType, NestedField

from tailrace.actors.sinks.iceberg.catalog import IcebergCatalog
from tailrace.actors.sinks.iceberg.snapshots import commit_snapshot, next_snapshot, write_list
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.tables.schema_diff import TableName

_TEXT = "tailrace.record"


class RecordTable:
    """The snapshot's id is the record's number, so the catalog's check of a commit is the compare-and-set."""

    def __init__(self, catalog: IcebergCatalog, name: TableName) -> None:
        self._catalog, self._name = catalog, name
        self._table: Table | None = None

    def load(self) -> tuple[int, str]:
        """Return the record's number and text."""
        self._table = self._catalog.load(self._name)
        if not (snapshot := self._table and self._table.current_snapshot()):
            return 0, ""
        if (text := snapshot.summary and snapshot.summary[_TEXT]) is None:
            raise TailraceError(
                f"another engine has written to {'.'.join(self._name)}, which holds Tailrace's checkpoints.",
                code="iceberg.foreign_change",
                hint=f"Roll that table back to its last snapshot with {_TEXT} in the summary, and run again.",
            )
        return snapshot.snapshot_id, str(text)

    def store(self, number: int, text: str) -> bool:
        """Store the record, if the stored one has the number before."""
        if self._table and self._table.metadata.current_snapshot_id != number - 1:
            self._table = None
        table = self.table()
        if (table.metadata.current_snapshot_id or 0) != number - 1:
            return False
        if previous := table.current_snapshot():
            no_files = previous.manifest_list
        else:
            no_files = write_list(table, self.location(f"{uuid.uuid4().hex}-list.avro"), number, [])
        summary = Summary(Operation.APPEND, **{_TEXT: text})
        snapshot = next_snapshot(table, number, no_files, summary, table.metadata.current_schema_id)
        removal = [RemoveSnapshotsUpdate(snapshot_ids=[previous.snapshot_id])] if previous else []
        try:
            commit_snapshot(table, snapshot, after=removal)
        except CommitFailedException:
            self._table = None
            return False
        return True

    def table(self) -> Table:
        """Return the table as it was last seen. Create it if there is none."""
        while self._table is None:
            self._table = self._catalog.load(self._name)
            if self._table is None:
                self._catalog.create(self._name, Schema(NestedField(1, "_unused", LongType())), uuid.uuid4().hex)
        return self._table

    def location(self, name: str) -> str:
        """Return the location of a file in the table's folder."""
        return self.table().location_provider().new_metadata_location(f"tailrace-{name}")
