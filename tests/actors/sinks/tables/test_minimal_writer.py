"""A writer with only the required methods gets all the rest from the shared layer, or a clear refusal."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support.cluster import error_of
from tests.support.replicas import assert_error

TO = ("--to", "json:///copy.json")


@pytest.fixture(autouse=True)
def registered(tailrace):
    """Adds the registry's line in every process that the test starts."""
    (site := tailrace.folder / "site").mkdir()
    shutil.copy(Path(__file__).with_name("json_tables.py"), site)
    line = "from tailrace.actors.sinks.registry import SCHEMES; SCHEMES['json'] = 'json_tables'"
    (site / "sitecustomize.py").write_text(line)
    tailrace.env["PYTHONPATH"] = os.pathsep.join(filter(None, (str(site), tailrace.env.get("PYTHONPATH"))))


def check(tailrace, db):
    tables = json.loads((tailrace.folder / "copy.json").read_text())["tables"]
    assert set(tables) == {f"{db.name}.{name}" for (name,) in db.sql("SHOW TABLES")}
    for name, rows in tables.items():
        columns = [row[0] for row in db.sql(f"SHOW COLUMNS FROM {name}")]
        assert all(set(row) == set(columns) for row in rows.values())
        found = [tuple(map(row.get, columns)) for row in rows.values()]
        assert sorted(found, key=repr) == sorted(db.sql(f"SELECT * FROM {name}"), key=repr), name


def test_it_follows_a_snapshot_changes_and_ddl(tailrace, db):
    acts = [
        [
            "CREATE TABLE t (id INT PRIMARY KEY, a INT, b VARCHAR(9), gone INT)",
            "INSERT INTO t VALUES (1, 1, 'one', 1), (2, 2, NULL, 2), (3, 3, 'three', 3)",
            *(f"CREATE TABLE {name} (id INT PRIMARY KEY) SELECT 1 AS id" for name in ("old", "emptied", "dropped")),
        ],
        [
            "INSERT INTO t VALUES (4, 4, 'four', 4)",
            "UPDATE t SET id = id + 1 ORDER BY id DESC",
            "DELETE FROM t WHERE id = 3",
            "ALTER TABLE t DROP gone, ADD c INT FIRST, CHANGE a b BIGINT, CHANGE b a VARCHAR(90)",
            "ALTER TABLE t DROP c, ADD c INT FIRST",
            "UPDATE t SET c = 1, b = 1 << 40 WHERE id = 2",
            "RENAME TABLE old TO new",
            "TRUNCATE emptied",
            "DROP TABLE dropped",
        ],
        ["ALTER TABLE t ADD n INT NOT NULL DEFAULT 7", "ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (n, id)"],
    ]
    for act in acts:
        db.sql(*act)
        tailrace("run", db.url, "--until-end", *TO)
        check(tailrace, db)
    assert tailrace.error("verify", db.url, TO[1], status=2).code == "verify.unsupported_destination"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statements", "code"),
    [
        (["CREATE TABLE t2 (n INT)"], "table.no_key"),
        (["ALTER TABLE t DROP PRIMARY KEY"], "table.no_key"),
        (["SET binlog_row_image = MINIMAL", "UPDATE t SET v = 'new'"], "table.partial_update"),
    ],
)
def test_it_refuses_what_it_does_not_declare(tailrace, db, statements, code):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, v TEXT, w INT)", "INSERT INTO t VALUES (1, 'one', 1)")
    run = ("run", db.url, "--until-end", *TO)
    tailrace(*run)
    db.sql(*statements)
    assert_error(tailrace.error(*run), code, f"{db.name}.t")


@pytest.mark.slow
def test_it_gets_the_resume_rule_and_fencing(tailrace, shop):
    file, run = tailrace.folder / "copy.json", ("run", shop.url, "--until-end", *TO)
    tailrace(*run)
    shutil.copytree(tailrace.folder / ".tailrace", tailrace.folder / "older")
    older = file.read_text()
    shop.sql("INSERT INTO t VALUES (1, 'one')")
    tailrace(*run)
    assert tailrace.error(*run, "--state", "new").code == "destination.foreign"
    assert tailrace.error(*run, "--state", "older").code == "destination.ahead"
    latest = file.read_text()
    file.write_text(older)
    assert tailrace.error(*run).code == "destination.behind"
    file.write_text(latest)

    first = tailrace.start(shop.url, *TO)
    first.wait_for(lambda: first.status()["state"] == "RUNNING")
    tailrace("run", shop.url, "--until-end", "--to", f"{TO[1]}?takeover=true", "--state", "second")
    check(tailrace, shop)
    shop.sql("INSERT INTO t VALUES (2, 'two')")
    assert error_of(first.wait()).code == "destination.fenced"
