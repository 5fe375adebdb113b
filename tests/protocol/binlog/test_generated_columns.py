"""MariaDB 11.8 omits generated columns from many rows. A destination is exact, with or without the warning's hint."""

import sqlite3
from contextlib import closing

import pytest

from tests.actors.source.steps import diagnosed
from tests.support import servers

pytestmark = pytest.mark.other_version

COLUMNS = "`v`, `s`"
RUN = ("--to", "sqlite:///replica.db", "--until-end")
TAKE_OVER = ("--to", "sqlite:///replica.db?takeover=true", "--state", "new", "--until-end")
HANDLER = '[[handler]]\nuse = "drop-columns"\ntables = "*.*"\ncolumns = ["v", "s"]\n'


@pytest.fixture(params=["PRIMARY KEY", ""], ids=["keyed", "keyless"])
def generated(request):
    with closing(servers.shared(servers.NEWER_MARIADB).database()) as db:
        key = request.param or "UNIQUE"
        db.sql(f"CREATE TABLE t (id INT {key}, a INT, v INT AS (a + 1), s INT AS (a + 2) STORED)")
        db.sql("INSERT INTO t (id, a) VALUES (1, 1), (2, 2)")
        yield db


def change(db, new_id):
    db.sql(f"INSERT INTO t (id, a) VALUES (1, 0), ({new_id}, 0) ON DUPLICATE KEY UPDATE a = a + 10")
    db.sql(f"DELETE FROM t WHERE id = {new_id - 1}")


def destination_rows(tailrace):
    with closing(sqlite3.connect(tailrace.folder / "replica.db")) as destination:
        return destination.execute("SELECT * FROM t ORDER BY id").fetchall()


def test_doctor_and_a_run_warn_once_and_the_destination_is_exact(tailrace, generated):
    db = generated
    assert COLUMNS in diagnosed(db.url, "warn")["binlog.generated_columns_not_logged"]
    assert tailrace("run", db.url, *RUN).stderr.count(COLUMNS) == 1
    change(db, 3)
    tailrace("run", db.url, *RUN)
    assert destination_rows(tailrace) == db.sql("SELECT * FROM t ORDER BY id")

    (tailrace.folder / "tailrace.toml").write_text(HANDLER)
    tailrace("run", db.url, *TAKE_OVER)
    change(db, 4)
    tailrace("run", db.url, *TAKE_OVER)
    assert destination_rows(tailrace) == db.sql("SELECT id, a FROM t ORDER BY id")
