"""This module rewrites events of a real binlog, to simulate a server that the tests cannot run."""

import struct
import zlib

from tailrace.actors.readers.file import FileReader
from tailrace.protocol.binlog.events.header import HEADER, MAGIC, BinlogEvent, EventType


def edited(log, folder, edit):
    """Return a reader of the last binlog file, in which each event is replaced by the events of `edit(event)`."""
    name = log.server.position().partition(":")[0]
    data = (log.server.datadir / name).read_bytes()
    at = len(MAGIC) + BinlogEvent.at(data, len(MAGIC), True).size
    written = bytearray(data[:at])
    while at < len(data):
        original = BinlogEvent.at(data, at, True)
        at += original.size
        for event in edit(original):
            size = HEADER.size + len(event.body) + 4
            header = HEADER.pack(event.seconds, event.type, event.server_id, size, len(written) + size, event.flags)
            written += header + event.body + struct.pack("<I", zlib.crc32(header + event.body))
    (folder / name).write_bytes(written)
    return FileReader(folder / name, tables=f"{log.db.name}.*")


def replacing(texts):
    """Return an edit that replaces text in statements."""

    def edit(event):
        if event.type == EventType.QUERY:
            for old, new in texts.items():
                event = event._replace(body=event.body.replace(old.encode(), new.encode()))
        return [event]

    return edit


def with_status_variable(word, variable, *, before=b""):
    """Return an edit that adds a variable to the statements with `word`, before the given bytes or else last."""

    def edit(event):
        if event.type != EventType.QUERY or word.encode() not in event.body:
            return [event]
        (size,) = event.fields("<H", 11)
        status, rest = event.body[13 : 13 + size], event.body[13 + size :]
        at = status.index(before) if before else size
        status = status[:at] + variable + status[at:]
        return [event._replace(body=event.body[:11] + struct.pack("<H", len(status)) + status + rest)]

    return edit
