"""MariaDB's VECTOR, from a snapshot and from the binlog, in each kind of destination."""

from contextlib import closing

import pytest

from tests.support import replicas, servers


@pytest.mark.other_version
def test_vectors_reach_each_destination_also_as_the_key_of_a_chunked_snapshot(tailrace):
    server = servers.shared(servers.NEWER_MARIADB)
    with closing(server.database()) as db:
        db.sql(
            "CREATE TABLE t (id INT PRIMARY KEY, v VECTOR(3) NOT NULL, VECTOR INDEX (v))",
            "CREATE TABLE keyed (v VECTOR(2) PRIMARY KEY, n INT)",
            "CREATE TABLE keyless (v VECTOR(100), n INT)",
            "INSERT INTO t VALUES (1, VEC_FromText('[0.1,-2,3e10]'))",
            "INSERT INTO keyed SELECT VEC_FromText(CONCAT('[', seq / 7, ',-1]')), seq FROM seq_1_to_3000",
            "INSERT INTO keyless VALUES (REPEAT(VEC_FromText('[0.3]'), 100), 1), (NULL, 2)",
        )
        targets = replicas.Sqlite(tailrace.folder), replicas.Mysql(server), replicas.Postgres()
        run = ("run", db.url, "--until-end", *(word for target in targets for word in target.to()))
        tailrace(*run, "--snapshot-rate", "2000")
        db.sql(
            "UPDATE t SET v = VEC_FromText('[1,2,3]')", "DELETE FROM keyed WHERE n > 2990", "UPDATE keyless SET n = 3"
        )
        tailrace(*run)
        for target in targets:
            target.check(db)
