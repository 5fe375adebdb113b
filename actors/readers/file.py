"""The reader of binlog files, which needs no server."""

import itertools
import logging
import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgpack

from tailrace.actors.readers.binlog_file import BinlogFile
from tailrace.actors.readers.stepped import SteppedReader, Work
from tailrace.protocol.binlog import errors
from tailrace.protocol.binlog.events.header import file_number
from tailrace.protocol.binlog.schema_history import SchemaHistory
from tailrace.protocol.binlog.seek.file_seek import FileSeek
from tailrace.protocol.binlog.seek.start_position import FIRST_OFFSET, StartPosition
from tailrace.protocol.binlog.transactions.assembler import HORIZON_NOTE, TransactionAssembler
from tailrace.protocol.binlog.transactions.xa_search import XaPrepareSearch
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.position import Position
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.table_filter import TableFilter

log = logging.getLogger(__name__)

AnyPath = str | os.PathLike[str]


class FileReader(SteppedReader):
    """Hands over the committed changes in consecutive files of one server's log, then finishes.

    Tables are known from the files' own metadata, from the DDL in them, or from `schema`: SQL that defines them as they
    were at `start`.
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
    ) -> None:
        super().__init__(name, folder)
        self._paths = [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))
        self._tables = TableFilter(tables)
        self._start = StartPosition.parse(start)
        self._schema = schema
        if not self._paths:
            raise UsageError("no binlog file is given.")
        if self._start.kind == "now":
            raise UsageError("files have no --from now. Use earliest, FILE:POS, gtid:SET or a time.")

    def initialize(self) -> None:
        self._files()
        self._dump()

    def _files(self) -> list[BinlogFile]:
        files = [BinlogFile(path) for path in self._paths]
        for before, after in itertools.pairwise(files):
            _check_order(before, after)
        if len({file.name for file in files}) < len(files):
            raise UsageError("two of the binlog files have the same name. Give each file once.")
        return files

    def _dump(self) -> bytes | None:
        try:
            return Path(self._schema).read_bytes() if self._schema else None
        except OSError as error:
            raise UsageError(f"--schema {str(self._schema)!r} cannot be read: {error.strerror}.") from None

    def _prepare(self) -> Work:
        files = self._files()
        position, notes = self._checkpoint
        dialect = files[0].format.dialect
        catalog = Catalog(dialect, {key: value for key, value in notes.items() if key.startswith("schema/")})
        names = [file.name for file in files]
        if position and position.file not in names:
            raise TailraceError(
                f"this stream stopped at {position}, which is not among the files. Give that file too.\n"
                "For other files, use a state folder of their own with --state, or run `tailrace reset`."
            )
        if not position and self._start.kind == "position" and Path(self._start.file).name not in names:
            raise UsageError(f"--from {str(self._start)!r} names none of the files.")
        if not position and (dump := self._dump()) is not None:
            catalog.load_dump(dump)
        return self._read(files, SchemaHistory(catalog, dialect, self._tables, {}), position)

    def _read(self, files: list[BinlogFile], history: SchemaHistory, resumed: Position | None) -> Work:
        position = resumed or (yield from self._seek(files, history))
        log.info("%s %s.", "Resuming from" if resumed else "Starting at", position)
        look_up = XaPrepareSearch(_FileLog(files), history, self._open_spill).look_up
        files = list(itertools.dropwhile(lambda file: file.name != position.file, files))
        notes = self._checkpoint.notes
        transactions = TransactionAssembler(
            history, position, notes, self._open_spill, checksum=False, from_files=True, look_up=look_up
        )
        with closing(transactions):
            if not resumed and self._start.kind == "gtid":
                transactions.note(HORIZON_NOTE, msgpack.packb((files[-1].name, 1 << 63)))
            if position.offset > FIRST_OFFSET:
                yield from transactions.feed(files[0].description)
            for file, following in itertools.zip_longest(files, files[1:]):
                offset = position.offset if file is files[0] else FIRST_OFFSET
                transactions.enter(file.name, offset)
                for data in file.read(offset):
                    yield from transactions.feed(data)
                    yield None
                _check_end(file, following, transactions)
        for pattern in self._tables.unmatched([*history.catalog.names(), *history.seen]):
            log.warning("No table in what was read matches %r.", pattern)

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
            if file.torn_at is not None:
                raise _torn(f"{file.name}:{file.torn_at}")
        raise AssertionError("leaving the last file gives a position")


class _FileLog:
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
        raise UsageError(f"{before.name!r} and {after.name!r} are not from the same server.")
    if first is None or second is None:
        is_in_order = before.created <= after.created
    else:
        is_in_order = first < second
        if second > first + 1:
            raise UsageError(
                f"there is a gap between {before.name!r} and {after.name!r}, whose changes would be lost.\n"
                "Give every file in between too."
            )
    if not is_in_order:
        raise UsageError(f"{after.name!r} does not come after {before.name!r}. Give each file once, oldest first.")


def _check_end(file: BinlogFile, following: BinlogFile | None, transactions: TransactionAssembler) -> None:
    """A file may end anywhere only if the server was still writing it, or crashed while it was."""
    where = str(transactions.position)
    is_cut = file.torn_at is not None or transactions.in_transaction
    if following is None:
        if is_cut and not file.in_use:
            raise _torn(where)
        if is_cut:
            log.warning("%r was still being written; what follows %s is unfinished, and was left.", file.name, where)
    elif not following.format.at_startup and (is_cut or not transactions.is_at_rotation):
        raise _torn(where)
    elif is_cut and not file.in_use and not file.format.dialect.mariadb:
        # After a crash, MySQL cuts the file back to its last whole transaction. MariaDB leaves the rest.
        raise _torn(where)


def _torn(where: str) -> TailraceError:
    hint = "Copy the file from the server again, after the server has closed it, and run again."
    return TailraceError(errors.at(where, "the file is cut short or damaged", hint))
