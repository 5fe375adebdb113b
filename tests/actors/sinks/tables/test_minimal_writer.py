"""The manual's writer has only the required methods. It gets the rest from the shared layer, or a clear refusal."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest

from tests.conformance.support import OnSharedSource
from tests.support.replicas import assert_error

TO = ("--to", "jsonfile:///copy.json")
PAGE = (Path(__file__).parents[4] / "docs/adding-a-destination.md").read_text()
PACKAGE, WRITER, REGISTRY_LINE, SUITE = re.findall(r"^```(?:python|text)\n(.*?)\n```", PAGE, re.S | re.M)


def defined_by(code):
    exec(code, names := {})
    return names


@pytest.fixture(autouse=True)
def registered(tailrace, tmp_path_factory, monkeypatch):
    """Adds the manual's folder and its registry line in every process that the test starts."""
    site = tmp_path_factory.mktemp("site")
    (site / "jsonfile").mkdir()
    (site / "jsonfile/__init__.py").write_text(PACKAGE)
    (site / "jsonfile/writer.py").write_text(WRITER)
    (site / "sitecustomize.py").write_text(
        "from tailrace.actors import sinks\nfrom tailrace.actors.sinks.registry import SCHEMES\n"
        f"sinks.__path__.append({str(site)!r})\nSCHEMES |= {{{REGISTRY_LINE}}}"
    )
    tailrace.env["PYTHONPATH"] = os.pathsep.join(filter(None, (str(site), tailrace.env.get("PYTHONPATH"))))
    monkeypatch.syspath_prepend(site)


@pytest.mark.slow
class TestConformance(OnSharedSource, defined_by(SUITE)["TestJsonFile"]):
    pass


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
    ("statements", "code", "fix"),
    [
        (["CREATE TABLE t2 (n INT)"], "table.no_key", "ALTER TABLE t2 ADD PRIMARY KEY (n)"),
        (["ALTER TABLE t DROP PRIMARY KEY"], "table.no_key", "ALTER TABLE t ADD PRIMARY KEY (id)"),
        (["SET binlog_row_image=MINIMAL", "UPDATE t SET v = ''"], "table.partial_update", "SET binlog_row_image=FULL"),
    ],
)
def test_it_refuses_what_it_does_not_declare_with_a_hint_that_works(tailrace, db, statements, code, fix):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, v TEXT, w INT)", "INSERT INTO t VALUES (1, 'one', 1)")
    run = ("run", db.url, "--until-end", *TO)
    tailrace(*run)
    db.sql(*statements)
    assert_error(error := tailrace.error(*run), code, f"{db.name}.t")
    db.sql(fix)
    tailrace(*shlex.split(re.search("tailrace (snapshot .*)", error.hint)[1]))
    tailrace(*run)
    check(tailrace, db)
