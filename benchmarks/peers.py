"""Other binlog readers, in an environment of their own: `python peers.py NAME PORT DATABASE FILE:POS`."""

import asyncio
import json
import os
import struct
import subprocess
import sys
from pathlib import Path

PACKAGES = ("mysql-replication==1.0.17", "mysql-event-stream==1.8.0", "rivet-cli==0.32.2", "orjson", "cryptography")
NAMES = ("python-mysql-replication", "mysql-event-stream", "rivet", "the bare wire")
_MARKER = "zz_end"
_HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tailrace", "peers")


def install(*packages, name=_HOME.name):
    """Return a virtual environment that has these packages."""
    subprocess.run([sys.executable, "-m", "venv", home := _HOME.with_name(name)], check=True)
    subprocess.run([home / "bin/pip", "install", "-q", "--disable-pip-version-check", *packages], check=True)
    return home


def launch(name, port, database, out, start):
    command = [_HOME / "bin/python", __file__, name, str(port), database, start]
    if name == "rivet":
        file, _, pos = start.partition(":")
        (checkpoint := out.with_name("checkpoint.json")).write_text(json.dumps({"file": file, "pos": int(pos)}))
        source = f"mysql://root@127.0.0.1:{port}/{database}"
        command = [_HOME / "bin/rivet", "cdc", "--source", source, "--table", "orders", "--checkpoint", checkpoint]
    with out.open("wb") as lines:
        return subprocess.Popen(command, stdout=lines, cwd=out.parent)


def _mysql_replication(port, database, file, pos, write):
    from pymysqlreplication import BinLogStreamReader, row_event

    kinds = [row_event.WriteRowsEvent, row_event.UpdateRowsEvent, row_event.DeleteRowsEvent]
    place = {"log_file": file, "log_pos": pos, "resume_stream": True}
    server = {"host": "127.0.0.1", "port": port, "user": "root"}
    for event in BinLogStreamReader(server, 600_001, only_schemas=[database], only_events=kinds, **place):
        if event.table == _MARKER:
            return
        for row in event.rows:
            # Its JSON documents have bytes for keys, which orjson refuses.
            images = {
                name: [repr(value) if isinstance(value, dict) else value for value in image.values()]
                for name, image in row.items()
                if name.endswith("values")
            }
            write({"table": event.table, "op": event.event_type, **images})


async def _event_stream(port, database, file, pos, write):
    from mysql_event_stream import CdcStream

    options = {"start_binlog_file": file, "start_binlog_position": pos, "include_databases": [database]}
    async with CdcStream(port=port, server_id=600_002, ssl_mode=0, allow_public_key_retrieval=True, **options) as log:
        async for event in log:
            if event.table == _MARKER:
                return
            write({"table": event.table, "op": event.type.name, "before": event.before, "after": event.after})


def _wire(port, file, pos):
    """Takes the binlog's bytes and parses none: no reader can be faster."""
    import pymysql

    connection = pymysql.connect(host="127.0.0.1", port=port, user="root", ssl_disabled=True)
    connection.query("SET @source_binlog_checksum = @@binlog_checksum")
    com_binlog_dump, non_blocking = 0x12, 1
    request = struct.pack("<BIHI", com_binlog_dump, pos, non_blocking, 600_003) + file.encode()
    connection._sock.sendall(len(request).to_bytes(4, "little") + request)
    block, tail = memoryview(bytearray(1 << 20)), b""
    while not (tail[:3] == b"\x05\0\0" and tail[4:5] == b"\xfe"):  # the packet that ends the binlog
        size = connection._sock.recv_into(block) or sys.exit("error: the server closed the connection")
        tail = (tail + block[max(0, size - 9) : size])[-9:]


def _main(name, port, database, start):
    import orjson

    def write(record):
        sys.stdout.buffer.write(orjson.dumps(record, default=str, option=orjson.OPT_APPEND_NEWLINE))

    file, _, pos = start.partition(":")
    if name == "python-mysql-replication":
        _mysql_replication(int(port), database, file, int(pos), write)
    elif name == "mysql-event-stream":
        asyncio.run(_event_stream(int(port), database, file, int(pos), write))
    else:
        _wire(int(port), file, int(pos))


if __name__ == "__main__":
    _main(*sys.argv[1:])
