"""Reads older parts of a server's binlog again, on a connection apart from the stream's."""

from collections.abc import Iterator
from contextlib import contextmanager

from tailrace.actors.readers.reader import PAUSE
from tailrace.actors.source.resumable import ResumableDump
from tailrace.actors.source.server import SourceServer
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.binlog.transactions.xa_search import BinlogFiles
from tailrace.protocol.position import Position


class ServerBinlog(BinlogFiles):
    """The `BinlogFiles` of a live server."""

    def __init__(self, source: SourceUrl) -> None:
        self._source = source

    def files(self) -> list[str]:
        with SourceServer.connect(self._source) as server:
            return [file for file, _ in server.logs()]

    @contextmanager
    def read(self, file: str, offset: int) -> Iterator[tuple[bool, Iterator[bytes]]]:
        with ResumableDump(self._source, Position(file, offset), follow=False) as dump:
            yield dump.checksum, _runs(dump)


def _runs(dump: ResumableDump) -> Iterator[bytes]:
    while not dump.ended:
        yield dump.read_or_reconnect(PAUSE)
