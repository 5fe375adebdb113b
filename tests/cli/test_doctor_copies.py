"""What `doctor` foresees for table destinations and handlers, compared with what a run then does."""

from contextlib import closing

import pytest

from tests.cli.test_doctor import doctor, marked  # noqa: F401
from tests.support import replicas

# ruff: noqa: F811


def test_a_name_that_is_taken_fails_as_the_run_does(doctor, tailrace, shop):
    with closing(shop.server.database()) as other:
        other.sql("CREATE TABLE t (id INT PRIMARY KEY)")
        run = (shop.url, "--tables", f"{shop.name}.*,{other.name}.*", "--to")
        report = doctor(*run, "sqlite:///copy.db", status=1)
        assert marked(report, "FAIL") == ["destination"] and "table.name_conflict" in report.codes
        assert "destination" in marked(doctor(*run, "sqlite:///copy.db", "--snapshot", "never"), "WARN")
        assert "destination" in marked(doctor(*run, "sqlite:///copy.db?table={db}_{table}"), "ok")
        assert tailrace.error("run", *run, "sqlite:///other.db", "--until-end", "--state", "s").code in report.codes
    replicas.Sqlite(tailrace.folder).sql("CREATE TABLE t (mine)")
    assert "table.already_exists" in doctor(shop.url, "--to", "sqlite:///copy.db", status=1).codes
    doctor(shop.url, "--to", "sqlite:///copy.db?takeover=true")


def test_a_default_that_the_destination_cannot_store_is_a_warning(doctor, db):
    db.sql(
        "SET sql_mode = ''",
        "CREATE TABLE t (id INT PRIMARY KEY, due DATE DEFAULT '0000-00-00', at TIMESTAMP(2) DEFAULT 0)",
    )
    destination = replicas.Postgres()
    report = doctor(db.url, *destination.to())
    assert report.codes.count("table.unstorable_value") == 2 and "t.due" in report and "zero-dates=null" in report
    for option in ("zero-dates=null", "as-text=*.due,*.at"):
        assert "table.unstorable_value" not in doctor(db.url, *destination.to(option)).codes


def test_the_built_in_handlers_are_checked_and_applied(doctor, tailrace, shop):
    replicas.Sqlite(tailrace.folder).sql("CREATE TABLE t (mine)")
    settings = f'source = "{shop.url}"\nto = "sqlite:///copy.db"\n[[handler]]\ntables = "{shop.name}.t"\n'
    tailrace.write("tailrace.toml", f'{settings}use = "rename"\nto = "a.free"')
    assert {"handlers", "destination"} <= set(marked(doctor(), "ok"))
    tailrace.write("tailrace.toml", f'{settings}use = "mask"\ncolumns = "typo"')
    report = doctor(status=1)
    assert marked(report, "FAIL") == ["handlers"] and "handler.unknown_column" in report.codes


@pytest.mark.slow
def test_a_parked_destination_is_a_warning(doctor, tailrace, shop):
    run = (shop.url, "--to", "out.jsonl", *replicas.Postgres().to())
    cluster = tailrace.start(*run)
    shop.sql("INSERT INTO t VALUES (1, 'a\\0')")
    cluster.wait_for(lambda: any(cursor.get("parked") for cursor in cluster.status()["cursors"]))
    report = doctor(*run)
    assert "destination" in marked(report, "WARN") and "table.unstorable_value" in report.codes


@pytest.mark.slow
def test_a_table_that_was_dropped_in_the_destination_is_a_warning(doctor, tailrace, shop):
    run = (shop.url, *(destination := replicas.Sqlite(tailrace.folder)).to())
    tailrace("run", *run, "--until-end")
    destination.sql("DROP TABLE t")
    assert "destination" in marked(doctor(*run), "WARN")
