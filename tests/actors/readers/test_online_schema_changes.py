"""Online schema changes on real servers, by their statements and by pt-online-schema-change itself."""

import itertools
import shutil
import subprocess
from contextlib import closing

import pytest

from tailrace.actors.readers.binlog import BinlogReader
from tailrace.protocol.batch.events import Ddl, Row
from tests.actors.handlers.test_builtin import files_with, toml
from tests.actors.readers.streams import Stream
from tests.support import postgres, servers

GH_OST = [
    "CREATE TABLE _t_gho LIKE t",
    "ALTER TABLE _t_gho CHANGE v w TEXT, ADD n INT",
    "INSERT INTO _t_gho (id, w) SELECT id, v FROM t",
    "ALTER TABLE t RENAME _t_del",
    "ALTER TABLE _t_gho RENAME t",
    "INSERT INTO t VALUES (2, 'b', 5)",
    "DROP TABLE _t_del",
]


@pytest.mark.parametrize("pattern", ["t", "*"])
def test_a_cut_over_in_two_statements_is_one_alter_across_restarts(shop, pattern):
    def reader():
        return BinlogReader(shop.url, tables=f"{shop.name}.{pattern}", until_end=True)

    shop.sql("INSERT INTO t VALUES (1, 'a')")
    stream = Stream().read(reader())
    for sql in GH_OST:
        shop.sql(sql)
        stream.read(reader())
    changes = [event for event in stream.events if isinstance(event, Row | Ddl)]
    altered, inserted = (event for event in changes if event.table == "t")
    assert (altered.effects, altered.outcome.sources) == (("fills_column", "converts_values"), ("id", "v", None))
    assert (altered.outcome.renamed_from, inserted.after) == (None, {"id": 2, "w": "b", "n": 5})
    marks = [event.definition.shadow_of if isinstance(event, Row) else event.outcome.real_table for event in changes]
    assert marks == ([None, None] if pattern == "t" else ["t", "t", "t", "t", None, "t", None, "t"])


@pytest.mark.peer
@pytest.mark.parametrize("flavour", ["mysql84", "mariadb"])
def test_pt_online_schema_change_alters_a_copy_in_place_and_exposes_nothing(flavour, tailrace):
    if not shutil.which("pt-online-schema-change"):
        servers.unavailable("no pt-online-schema-change: install Debian's percona-toolkit")
    replica = postgres.shared()
    copy = replica.database()
    with closing(servers.shared(flavour).database()) as db:
        db.sql(
            "CREATE TABLE customers (id INT PRIMARY KEY, email VARCHAR(50), visits INT)",
            "INSERT INTO customers VALUES " + ",".join(f"({n}, 'SECRET{n}', 0)" for n in range(1, 1001)),
        )
        tailrace.write("tailrace.toml", toml(f'use = "mask"; tables = "{db.name}.customers"; columns = "email"'))
        arguments = (db.url, "--to", "out.jsonl", "--to", replica.url(copy))
        tailrace("run", *arguments, "--until-end")
        ((schema,),) = replica.sql(copy, "SELECT schemaname FROM pg_tables WHERE tablename = 'customers'")
        table = f'"{schema}".customers'
        replica.sql(
            copy, f"CREATE VIEW mine AS SELECT id, visits FROM {table}", f"CREATE INDEX own ON {table} (visits)"
        )
        cluster = tailrace.start(*arguments)

        command = [
            *("pt-online-schema-change", "--execute", "--no-version-check", "--recursion-method=none"),
            *("--chunk-size=100", "--sleep=0.05", "--alter=ADD tier INT NOT NULL DEFAULT 3, MODIFY visits BIGINT"),
            f"h=127.0.0.1,P={db.server.port},u=root,D={db.name},t=customers",
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as tool:
            for n in itertools.takewhile(lambda _: tool.poll() is None, itertools.count(1)):
                db.sql(
                    f"UPDATE customers SET visits = visits + 1 WHERE id = {n * 7 % 1000}",
                    f"INSERT INTO customers (id, email, visits) VALUES ({1000 + n}, 'SECRET', 1)",
                    f"DELETE FROM customers WHERE id = {n * 3}",
                    "DO SLEEP(0.01)",
                )
            assert tool.returncode == 0, tool.stdout.read()
        cluster.stop()
        tailrace("run", *arguments, "--until-end")
        expected = list(db.sql("SELECT id, '***', visits, tier FROM customers ORDER BY id"))

    assert replica.sql(copy, f"SELECT * FROM {table} ORDER BY id") == expected
    assert replica.sql(copy, "SELECT * FROM mine ORDER BY id") == [(row[0], row[2]) for row in expected]
    assert replica.sql(copy, "SELECT tablename FROM pg_indexes WHERE indexname = 'own'") == [("customers",)]
    assert replica.sql(copy, "SELECT tablename FROM pg_tables WHERE tablename LIKE '%customers%'") == [("customers",)]
    events = [(event["table"], event["op"]) for event in tailrace.events()]
    assert events.count(("customers", "read")) == 1000 and events.count(("customers", "ddl")) == 1
    assert ("_customers_new", "insert") in events and ("_customers_new", "delete") in events
    assert files_with(tailrace, "SECRET") == []
