"""A merged table that two streams share, in each destination without transactions."""

import pytest

from tests.support import replicas
from tests.support.shards import Stream, create

TYPES = {"_shard": "varchar", "id": "int", "v": "varchar", "flag": "int"}


@pytest.mark.slow
def test_each_stream_changes_and_verifies_only_the_rows_of_its_shards(tailrace, db):
    copies = [replicas.of_kind(kind, tailrace.folder) for kind in ("clickhouse", "iceberg", "opensearch")]
    eu, us = (Stream(tailrace, each, copies, name) for each, name in ((db, "eu"), (db.server.database(), "us")))
    for stream in eu, us:
        create(stream.db, "o1", "o2")
        stream.run()
    eu.db.sql("ALTER TABLE o1 ADD flag INT DEFAULT 5", "TRUNCATE o2", "INSERT INTO o2 (id) VALUES (9)")
    us.db.sql("ALTER TABLE o1 ADD flag INT DEFAULT (id + 1)", "RENAME TABLE o2 TO o3", "UPDATE o3 SET id = id + 10")
    for stream in eu, us:
        stream.run()

    shards = (eu.shards() | us.shards()).items()
    wanted = sorted((shard, row["id"], row["v"], row.get("flag")) for (shard, _), table in shards for row in table.rows)
    for copy in copies:
        assert sorted(tuple(row.values()) for row in copy.rows("app", "orders", TYPES)) == wanted, copy.url
    assert tailrace("verify", *eu.arguments()).stderr.count("equals the source (tables: 1, rows: 4)") == len(copies)
