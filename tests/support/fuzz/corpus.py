"""Small binlog files and chunks of tables, fresh from the five servers."""

from contextlib import closing, suppress

import msgpack
import pymysql

from tailrace.actors.source.chunks import ChunkReader
from tailrace.actors.source.url import SourceUrl
from tests.actors.source.test_chunks import table_of
from tests.support import servers
from tests.support.cases import Case

MAX_BYTES = 48 << 10
# Whether each has GTIDs and full row metadata.
SERVERS = {"mysql57": True, "mysql80": False, "mysql84": True, "mysql96": True, "mariadb": True}

_TABLE = "CREATE TABLE t (id INT PRIMARY KEY, v TEXT, j JSON, d DECIMAL(9,2))"
_WRITES = [
    "INSERT INTO t VALUES (1, REPEAT('ab', 200), '{\"a\":[1,2.5,\"x\"],\"b\":{}}', 1.5), (2, NULL, '[]', -3)",
    "UPDATE t SET v = REPEAT('c', 300), j = JSON_SET(j, '$.a[1]', 7)",
    "DELETE FROM t WHERE id > 0",
]
_XA = ["XA START 'f'", *_WRITES, "XA END 'f'"]
_BETWEEN = "CREATE TABLE u (a INT) ENGINE=MyISAM"
_TRANSACTIONS = {
    "savepoints": [
        "BEGIN",
        _WRITES[0],
        "SAVEPOINT s",
        "INSERT INTO u VALUES (1)",
        _WRITES[1],
        "ROLLBACK TO s",
        "COMMIT",
    ],
    "xa": [*_XA, "XA PREPARE 'f'", "XA COMMIT 'f'"],
    "xa-undone": [*_XA, "XA PREPARE 'f'", "XA ROLLBACK 'f'", *_XA, "XA COMMIT 'f' ONE PHASE"],
    "minimal": ["SET binlog_row_image = MINIMAL", "SET binlog_rows_query_log_events = ON", *_WRITES],
    "payload": [
        "SET binlog_transaction_compression = ON",
        "BEGIN",
        *_WRITES,
        "COMMIT",
        *_XA,
        "XA COMMIT 'f' ONE PHASE",
    ],
    "compressed": ["SET GLOBAL log_bin_compress = ON", *_WRITES, f"ALTER TABLE t COMMENT '{'c' * 300}'"],
    "tagged": ["SET gtid_next = 'AUTOMATIC:fuzz'", *_WRITES, "TRUNCATE t"],
}


def _scripts(flavour, full):
    for name, lines in _TRANSACTIONS.items():
        yield name, [_TABLE, _BETWEEN, *lines, "SET GLOBAL log_bin_compress = DEFAULT"]
    for case in Case.all():
        fits = case.applies(flavour, "full" if full else "default") and not case.alone
        if fits and case.name.startswith("values/") and "large" not in case.name:
            yield case.name, [line for line in case.lines if line and not line.startswith(("--", "!"))]


def record():
    """The bytes of each file by a name such as `mariadb/xa`. A file defines its own tables.

    Under `chunks` is a msgpack array of what the same tables held.
    """
    logs, chunks = {}, set()
    for flavour, full in SERVERS.items():
        server = servers.shared(flavour, full)
        for name, lines in _scripts(flavour, full):
            server.sql("FLUSH BINARY LOGS")
            path = server.datadir / server.position().partition(":")[0]
            with closing(server.database()) as db, ChunkReader(SourceUrl.parse(db.url)) as reader:
                for line in lines:
                    # A server refuses the settings of others, and with GTIDs a MyISAM table in a transaction.
                    with suppress(*([pymysql.MySQLError] if line.startswith(("SET ", "INSERT INTO u ")) else [])):
                        db.sql(line.replace("{db}", db.name))
                    if name.startswith("values/") and line.startswith("INSERT"):
                        for (table,) in db.sql("SHOW TABLES"):
                            chunks.update(reader.scan(table_of(reader, db, table), 2048))
            server.sql("FLUSH BINARY LOGS")
            if path.stat().st_size <= MAX_BYTES:
                logs[f"{flavour}/{name}"] = path.read_bytes()
    small = sorted((chunk for chunk in chunks if len(chunk.body + chunk.layout) <= MAX_BYTES), key=repr)
    return logs | {"chunks": msgpack.packb(small)}
