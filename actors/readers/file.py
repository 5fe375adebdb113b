"""The reader of binlog files, which needs no server."""

import itertools
import logging
import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from tailrace.actors.readers.binlog_file import BinlogFile
from tailrace.actors.readers.stepped import ReadLoop, SteppedReader
from tailrace.actors.readers.stream.schema_file import read_schema_file
from tailrace.protocol.batch.format import RawBatch
from tailrace.protocol.batch.records import RecordHead, pack_records
from tailrace.protocol.binlog.events.header import file_number
from tailrace.protocol.binlog.schema_history import SchemaHistory
from tailrace.protocol.binlog.seek.file_seek import FileSeek
from tailrace.protocol.binlog.seek.start_position import FIRST_OFFSET, StartPosition
from tailrace.protocol.binlog.transactions.assembler import TransactionAssembler
from tailrace.protocol.binlog.transactions.xa_search import BinlogFiles, XaPrepareSearch
from tailrace.protocol.errors import TailraceError, UsageError, command
from tailrace.protocol.position import Position
from tailrace.protocol.schema.cascade import Cascade
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.context import Name
from tailrace.protocol.snapshot.records import stale_notice
from tailrace.protocol.snapshot.requirements import SnapshotRequirements
from tailrace.protocol.state.reader_state import ReaderState
from tailrace.protocol.table_filter import TableFilter

log = logging.getLogger(__name__)

AnyPath = str | os.PathLike[str]


class FileReader(SteppedReader):
    """Returns the committed changes in binlog files, then finishes. `Reader` gives the order of calls.

    - `paths`: one file, or consecutive files of one server, oldest first.
    - `tables`: patterns as for `--tables`. The default is all but the system databases.
    - `start`: where a new stream starts, as for `--from`, but not `now`. It is ignored after `resume_from()`.
    - `schema`: a file of SQL that defines the tables as they were at `start`. Without it, a table is known only from
    the files' row metadata or from the DDL in them.
    - `folder`: where transactions too large for memory are kept. The default is the system's temporary folder.
    - `requirements` and `table_cursors`: in a cluster, what its handlers do, and its table destinations.
    """

    def __init__(
        self,
        paths: AnyPath | Iterable[AnyPath],
        *,
        tables: str = "",
        start: str = "earliest",
        schema: Path | None = None,
        folder: Path | None = None,
        name: str = "files",
        requirements: SnapshotRequirements | None = None,
        table_cursors: Sequence[str] = (),
    ) -> None:
        super().__init__(name, folder)
        self._paths = [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))
        self._tables = TableFilter(tables)
        self._start = StartPosition.parse(start)
        self._schema = schema
        self._requirements, self._table_cursors = requirements or SnapshotRequirements(), tuple(table_cursors)
        self._stale: set[Name] = set()
        if not self._paths:
            raise UsageError("no binlog file is given.", code="settings.missing_value")
        if self._start.kind == "now" or self._start.rounds_down:
            hint = "Use earliest, FILE:POS, gtid:SET or a time."
            message = f"--from {self._start} does not apply to binlog files."
            raise UsageError(message, code="settings.invalid_start", hint=hint)

    def initialize(self) -> None:
        self._files()
        if self._schema:
            read_schema_file(self._schema)

    def _files(self) -> list[BinlogFile]:
        files = [BinlogFile(path) for path in self._paths]
        for before, after in itertools.pairwise(files):
            _check_order(before, after)
        if len({file.name for file in files}) < len(files):
            raise UsageError("two files have the same name.", code="binlog.file_order", hint="Give each file once.")
        return files

    def _prepare(self) -> ReadLoop:
        files = self._files()
        position, state = self._checkpoint
        dialect = files[0].format.dialect
        catalog = Catalog(dialect, state)
        names = [file.name for file in files]
        if position and position.file not in names:
            raise TailraceError(
                f"this stream stopped at {position}, which is not in the given files.",
                code="binlog.position_not_in_files",
                hint="Give that file too. For other files, use another state folder with --state, "
                f"or run `{command('reset')}` to start again.",
            )
        if not position and self._start.kind == "position" and Path(self._start.file).name not in names:
            raise UsageError(f"--from {str(self._start)!r} names none of the files.", code="binlog.unknown_file")
        if not position and self._schema:
            catalog.load_dump(read_schema_file(self._schema))
        # A table that a schema file defines may have rows from before the files.
        handling_of, has_all_rows = self._requirements.handling_of, not self._schema
        history = SchemaHistory(catalog, dialect, self._tables, {}, handling_of=handling_of, has_all_rows=has_all_rows)
        return self._read(files, history, position)

    def _read(self, files: list[BinlogFile], history: SchemaHistory, resumed: Position | None) -> ReadLoop:
        position = resumed or (yield from self._seek(files, history))
        log.info("%s %s.", "Resuming from" if resumed else "Starting at", position)
        find_prepared = XaPrepareSearch(_LocalBinlog(files), history, self._open_spill).find
        files = list(itertools.dropwhile(lambda file: file.name != position.file, files))
        state = self._checkpoint.reader_state
        assembler = TransactionAssembler(
            history, position, state, self._open_spill, checksum=False, from_files=True, find_prepared=find_prepared
        )
        with closing(assembler):
            if not resumed and self._start.kind == "gtid":
                assembler.state.binlog.gtid_dedup_until = files[-1].name, 1 << 63
            if position.offset > FIRST_OFFSET:
                yield from assembler.feed(files[0].description)
            first_offset = position.offset
            for file, next_file in itertools.zip_longest(files, files[1:]):
                offset = first_offset if file is files[0] else FIRST_OFFSET
                assembler.enter_file(file.name, offset)
                for data in file.read(offset):
                    for batch in assembler.feed(data):
                        if batch:
                            yield from self._stale_notices(batch, position)
                            position = batch.position
                        yield batch
                    yield None
                _check_end(file, next_file, assembler)
        for pattern in self._tables.unmatched([*history.catalog.names(), *history.seen]):
            log.warning("No table in what was read matches %r.", pattern)

    def _stale_notices(self, batch: RawBatch, before: Position) -> Iterator[RawBatch]:
        """Tell the table destinations of each table that this batch's cascades leave stale. They may refuse that."""
        for packed in batch.cascades if self._table_cursors else ():
            for name, why in Cascade.unpack(packed).repairs().items():
                if name not in self._stale:
                    self._stale.add(name)
                    log.warning(
                        "The table destinations cannot follow a cascade into %r, since %s.", ".".join(name), why
                    )
                    head = RecordHead(f"stale-{len(self._stale)}-{before}", batch.time, before.file, before.offset, 0)
                    (state := ReaderState()).snapshot.audience = self._table_cursors
                    yield RawBatch((), pack_records(stale_notice(head, *name)), before, state.take_changes())

    def _seek(self, files: list[BinlogFile], history: SchemaHistory) -> Generator[None, None, Position]:
        if self._start.kind == "earliest":
            return Position(files[0].name, FIRST_OFFSET)
        start = self._start._replace(file=Path(self._start.file).name)
        seek = FileSeek(start, history.dialect, None if self._schema else history.catalog)
        for file in files:
            seek.enter(file.name)
            for data in file.read(FIRST_OFFSET):
                if found := seek.feed(data):
                    return found
                yield None
            if found := seek.leave(is_last=file is files[-1]):
                return found
            if file.truncated_at is not None:
                raise _truncated(f"{file.name}:{file.truncated_at}")
        raise AssertionError("leaving the last file gives a position")


class _LocalBinlog(BinlogFiles):
    """The `BinlogFiles` of the files that the reader was given."""

    def __init__(self, files: list[BinlogFile]) -> None:
        self._paths = {file.name: file.path for file in files}

    def files(self) -> list[str]:
        return list(self._paths)

    @contextmanager
    def read(self, file: str, offset: int) -> Iterator[tuple[bool, Iterator[bytes]]]:
        opened = BinlogFile(self._paths[file])
        yield False, itertools.chain([opened.description] if offset > FIRST_OFFSET else [], opened.read(offset))


def _check_order(before: BinlogFile, after: BinlogFile) -> None:
    first, second = file_number(before.name), file_number(after.name)
    if before.format.dialect.mariadb != after.format.dialect.mariadb:
        raise UsageError(f"{before.name!r} and {after.name!r} are not from the same server.", code="binlog.file_order")
    if first is None or second is None:
        is_in_order = before.created <= after.created
    else:
        is_in_order = first < second
        if second > first + 1:
            message = f"there is a gap between {before.name!r} and {after.name!r}, whose changes would be lost."
            raise UsageError(message, code="binlog.file_gap", hint="Give every file in between too.")
    if not is_in_order:
        message = f"{after.name!r} does not come after {before.name!r}."
        raise UsageError(message, code="binlog.file_order", hint="Give each file once, oldest first.")


def _check_end(file: BinlogFile, next_file: BinlogFile | None, assembler: TransactionAssembler) -> None:
    """A file may end at any offset only if the server was still writing it, or crashed while writing it."""
    where = str(assembler.position)
    is_truncated = file.truncated_at is not None or assembler.in_transaction
    if next_file is None:
        if is_truncated and not file.in_use:
            raise _truncated(where)
        if is_truncated:
            log.warning("%r was still being written. The unfinished part after %s was not read.", file.name, where)
    elif not next_file.format.at_startup and (is_truncated or not assembler.is_at_rotation):
        raise _truncated(where)
    elif is_truncated and not file.in_use and not file.format.dialect.mariadb:
        # After a crash, MySQL truncates the file to its last whole transaction. MariaDB leaves the rest.
        raise _truncated(where)


def _truncated(where: str) -> TailraceError:
    hint = "Copy the file from the server again, after the server has closed it, and run again."
    return TailraceError(f"at {where}, the file is truncated or damaged.", code="binlog.truncated", hint=hint)
