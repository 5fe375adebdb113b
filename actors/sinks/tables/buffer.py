"""Holds one table's changes, and passes them to the writer once they are compacted."""

from tailrace.actors.sinks.tables.writer import TableWriter
from tailrace.protocol.schema.table import Table
from tailrace.protocol.tables.compaction import ChangeSet, compactor_for
from tailrace.protocol.tables.payload import unpack_images
from tailrace.protocol.tables.schema_diff import DestinationTable
from tailrace.protocol.tables.values import ABSENT, RowSet


class TableBuffer:
    """The unwritten changes to one table: first any rows that are still packed, then those in `compactor`."""

    def __init__(self, writer: TableWriter, table: DestinationTable, definition: Table) -> None:
        self._writer, self.table, self._definition = writer, table, definition
        self._packed: list[tuple[bytes, bytes]] = []
        """Packed images, each with the writer's encoding of them."""
        self.compactor = compactor_for(table, definition)
        self.is_exact = table.is_exact and not table.is_staging
        """If not, the table may have rows that the source has lost."""

    def add_packed(self, images: bytes, *, inserts: bool) -> bool:
        """Hold whole images for the writer's fast path. Return False if they must be unpacked for the compactor."""
        is_possible = (inserts or self.table.schema.key) and self.compactor.can_be_bypassed()
        if part := is_possible and self._writer.encode_packed(self.table, images):
            self._packed.append((images, part))
        return bool(part)

    def write(self) -> None:
        """Pass all that is held to the writer, without a commit."""
        packed, self._packed = self._packed, []
        pending = self.compactor.take()
        if packed and not self._writer.load_packed(self.table, [part for _, part in packed]):
            compactor = compactor_for(self.table, self._definition)
            for images, _ in packed:
                unpacked = unpack_images(images)[0]
                if any(unpacked[::2]):
                    compactor.change(unpacked, False)
                else:
                    compactor.insert(unpacked[1::2])
            pending = compactor.take() + pending
        for changes in pending:
            self._write_changes(changes)

    def _write_changes(self, changes: ChangeSet) -> None:
        writer, table, columns = self._writer, self.table, self.table.schema.columns
        updates: list[tuple[RowSet, RowSet]] = []
        for key, after in changes.updates:
            if not self.is_exact and (new_key := tuple(after[at] for at in table.key_indexes)) != key:
                writer.update_each(table, updates)
                updates = []
                writer.delete(table, writer.encode(table, table.key_columns, [new_key]))
            present, row = zip(
                *(pair for pair in zip(columns, after, strict=True) if pair[1] is not ABSENT), strict=True
            )
            updates.append((writer.encode(table, table.key_columns, [key]), writer.encode(table, present, [row])))
        writer.update_each(table, updates)
        if changes.deleted_keys:
            writer.delete(table, writer.encode(table, table.key_columns, changes.deleted_keys))
        if changes.deleted_rows:
            rows, counts = zip(*changes.deleted_rows, strict=True)
            writer.delete_each_matching(table, writer.encode(table, columns, rows), counts)
        if changes.updated_rows:
            writer.update_rows(table, writer.encode(table, columns, changes.updated_rows))
        if changes.rows:
            add = writer.upsert if table.schema.key else writer.replace_rows if changes.replaces_all else writer.append
            add(table, writer.encode(table, columns, changes.rows))
