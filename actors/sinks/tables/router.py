"""Passes the rows of one table definition to the buffers of the destination's tables."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from tailrace.actors.sinks.tables.buffer import TableBuffer
from tailrace.actors.sinks.tables.requests import RepairRequests
from tailrace.protocol.batch.format import Op
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Table
from tailrace.protocol.tables.cascade_queue import ParentTable
from tailrace.protocol.tables.compaction import UnidentifiedRowError
from tailrace.protocol.tables.partial_images import PartialImages
from tailrace.protocol.tables.payload import unpack_images
from tailrace.protocol.tables.shards import label_of, shard_in
from tailrace.protocol.tables.values import ABSENT

_INSERTING = _INSERT, _READ = int(Op.INSERT), int(Op.READ)

_Target = tuple[TableBuffer, list[int] | None]
"""A buffer, and for each of its columns the index in an image, or -1. That is None if both have the same columns."""


class RowRouter:
    """Changes go to the table and to its staging table, and a snapshot's rows only to the latter if there is one.

    `live` is None for a table that is frozen or ignored. `requests` is None if no row can be read again.
    """

    def __init__(
        self, definition: Table, live: TableBuffer | None, staging: TableBuffer | None, requests: RepairRequests | None
    ) -> None:
        self._definition, self._requests = definition, requests
        self._reads_by_key = bool(requests and requests.requirements.is_predictable)
        self.source = definition.db, definition.name
        self._changes = [(buffer, _indexes(buffer, definition)) for buffer in (live, staging) if buffer]
        self._reads = self._changes[-1:]
        self._has_wrong_inserts = _reads_auto_increment(definition)
        self.parent: ParentTable | None = None
        """This is set if the rows cause a cascade."""
        self.is_unannounced = False
        """Whether the handlers have passed on no DDL of the table, and no start of a snapshot."""
        self.checks_shard = False
        """Whether these are a shard's rows, and have passed a user's handler."""
        self.awaits_snapshot = False
        """Whether the table is stale, and its snapshot has not started."""

    def apply(self, op: int, images: Any, partial: bool) -> bool:
        """Buffer a record's rows, which may be packed. Return False if that needs a snapshot of the whole table."""
        targets = self._reads if op == _READ else self._changes
        if not targets:
            return True
        if self._has_wrong_inserts and op == _INSERT and self._requests:
            images = unpack_images(images)[0] if isinstance(images, bytes) else images
            return self._request(list(map(self._partial.key_of, images[1::2])))
        if isinstance(images, bytes):
            if not partial:
                inserts = op in _INSERTING
                targets = [each for each in targets if each[1] or not each[0].add_packed(images, inserts=inserts)]
                if not targets:
                    return True
            images, partial = unpack_images(images)
        if partial:
            return self._insert(targets, images[1::2]) if op in _INSERTING else self._change(targets, images)
        if op in _INSERTING:
            for buffer, indexes in targets:
                buffer.compactor.insert(_reorder(indexes, images[1::2]) if indexes else images[1::2])
        else:
            for buffer, indexes in targets:
                buffer.compactor.change(_reorder(indexes, images) if indexes else images, False)
        return True

    def require_shard(self, images: Any) -> None:
        """Raise if a handler has changed the shard column, by which a shard's rows are found."""
        column, value = shard_in(self.source) or ("", "")
        at = [each.name for each in self._definition.columns].index(column)
        rows = unpack_images(images)[0] if isinstance(images, bytes) else images
        if any(row and row[at] != value for row in rows):
            raise TailraceError(
                f"a handler changes the column {column!r} in the rows of {label_of(self.source)}.",
                code="table.shard_mismatch",
                hint='Have the handler write another column. Or add stale=accept to the URL, and stale = "accept" to '
                "the handler merge. Tailrace then never removes a shard's rows, and streams cannot share the table.",
            )

    @cached_property
    def _partial(self) -> PartialImages:
        if requests := self._requests:
            return PartialImages(self._definition, requests.requirements.masks, is_mariadb=requests.is_mariadb)
        return PartialImages(self._definition)

    def _insert(self, targets: Sequence[_Target], inserted: Sequence[Any]) -> bool:
        rows, keys = self._partial.complete_inserts(inserted)
        if keys and not self._requests:
            raise self._partial.missing_column(inserted)
        for buffer, indexes in targets if rows else ():
            buffer.compactor.insert(_reorder(indexes, rows) if indexes else rows)
        return self._request(keys)

    def _change(self, targets: Sequence[_Target], images: Sequence[Any]) -> bool:
        try:
            for buffer, indexes in targets:
                buffer.compactor.change(_reorder(indexes, images) if indexes else images, True)
        except UnidentifiedRowError:
            if not self._requests:
                raise
            return False
        return self._request(self._partial.doubtful_keys(images, with_moved=self._reads_by_key))

    def _request(self, keys: Sequence[Any]) -> bool:
        requests = self._requests
        return not keys or not requests or requests.add_rows(self.source, self._definition.key, keys)


def _reads_auto_increment(table: Table) -> bool:
    """MariaDB lets a virtual column read an AUTO_INCREMENT column, and logs the value that it had before numbering."""
    numbered = {column.name for column in table.columns if column.auto_increment}
    return any(column.generated and not numbered.isdisjoint(column.inputs or ()) for column in table.columns)


def _indexes(buffer: TableBuffer, definition: Table) -> list[int] | None:
    offered = {column.name: index for index, column in enumerate(definition.columns)}
    indexes = [offered.get(column.name, -1) for column in buffer.table.schema.columns]
    return None if indexes == list(range(len(definition.columns))) else indexes


def _reorder(indexes: Sequence[int], images: Sequence[Any]) -> list[Any]:
    """A column that the rows' definition lacks is NULL in a whole image, and absent in a partial one."""
    padded = (image and (*image, ABSENT if ABSENT in image else None) for image in images)
    return [image and tuple(map(image.__getitem__, indexes)) for image in padded]
