import re
import socket

import pytest

from tailrace.cli import main
from tailrace.cli.commands import doctor as command
from tests.support import servers

ODD = servers.quoted("no `key")
SHOP = (
    "CREATE DATABASE shop",
    "USE shop",
    "CREATE TABLE parent (id INT PRIMARY KEY)",
    """CREATE TABLE child (id INT PRIMARY KEY, a INT, b INT, c INT,
        CONSTRAINT `gone``s` FOREIGN KEY (a) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE NO ACTION,
        FOREIGN KEY (b) REFERENCES parent (id) ON DELETE SET NULL ON UPDATE CASCADE,
        CONSTRAINT harmless FOREIGN KEY (c) REFERENCES parent (id) ON DELETE NO ACTION)""",
    f"CREATE TABLE {ODD} (row_id INT)",
    f"INSERT INTO {ODD} VALUES (1), (1)",
    "CREATE TABLE numbered (n INT AUTO_INCREMENT, KEY (n))",
    "CREATE TABLE unique_will_do (n INT NOT NULL UNIQUE)",
    "CREATE VIEW seen AS SELECT * FROM parent",
    "CREATE USER cdc IDENTIFIED BY 'sesame'",
)


class Report(str):
    """What the doctor printed. `codes` has the codes of its findings."""


@pytest.fixture
def doctor(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    findings, print_finding = [], command._print_finding
    monkeypatch.setattr(command, "_print_finding", lambda finding: (findings.append(finding), print_finding(finding)))

    def run(*arguments, status=0):
        findings.clear()
        found = main(["doctor", *arguments])
        out, err = capfd.readouterr()
        assert found == status, out + err
        assert err.startswith("error: ") == bool(status)
        assert "sesame" not in out + err
        report = Report(out + err)
        report.codes = [finding.code for finding in findings]
        return report

    return run


def marked(report, level):
    return sorted(re.findall(rf"^{level} +(\w+):", report, re.M))


def follow(server, report):
    """Runs the report's SQL, and returns what is to last as options, since these servers read no files of them."""
    lines = re.findall(r"^ {8}(\S.*)", report, re.M)
    server.sql(*(line for line in lines if line.endswith(";")))
    lasting = (re.fullmatch(r"(?:SET PERSIST )?(\w+) = '?(\w+)'?;?", line) for line in lines)
    return [f"--{each[1]}={each[2]}" for each in lasting if each]


def url(server, user="cdc", path="/shop"):
    return f"mysql://{user}:sesame@127.0.0.1:{server.port}{path}"


def restart(server, options):
    server.sql("FLUSH LOGS")
    server.kill()
    server.options = options
    server.start()


@pytest.mark.parametrize("flavour", servers.FLAVOURS)
def test_the_printed_fixes_leave_nothing_to_report(flavour, doctor):
    old = flavour in ("mysql57", "mysql80")
    with servers.own(flavour, "--loose-innodb-native-foreign-keys=ON") as server:
        server.sql(
            *SHOP,
            "SET GLOBAL binlog_format = MIXED, GLOBAL binlog_row_image = MINIMAL",
            *(["SET GLOBAL server_id = 0"] if old else []),
            *(["SET GLOBAL binlog_expire_logs_seconds = 0"] if flavour == "mysql80" else []),
            "SET GLOBAL " + ("expire_logs_days = 1" if old else "binlog_expire_logs_seconds = 86400"),
        )
        report = doctor(url(server), status=1)
        assert marked(report, "FAIL") == ["binlog", *["binlog"] * old, "grants"]
        assert marked(report, "WARN") == ["binlog", "binlog", "retention"]
        assert "1 day." in report
        options = follow(server, report)

        report = doctor(url(server))
        assert marked(report, "WARN") == ["cascades", "keys"]
        assert not re.search("harmless|unique_will_do|seen", report)
        options += follow(server, report)

        if flavour not in ("mysql80", "mysql84"):  # no fix of theirs needs it
            restart(server, options)
        report = doctor(url(server))
        assert not re.search("^(FAIL|WARN|note)", report, re.M), report
        assert "7 days" in report
        assert "5 tables captured" in report
        constraints = "SELECT CONSTRAINT_TYPE, COUNT(*) FROM information_schema.TABLE_CONSTRAINTS"
        found = dict(server.sql(f"{constraints} WHERE TABLE_SCHEMA = 'shop' GROUP BY 1"))
        assert found == {"PRIMARY KEY": 4, "FOREIGN KEY": 3, "UNIQUE": 1}
        if flavour != "mysql57":
            assert server.sql(f"SELECT * FROM shop.{ODD}") == [(1,), (1,)]
            roles_are_tried(server, doctor)


def roles_are_tried(server, doctor):
    server.sql(
        "CREATE USER idle IDENTIFIED BY 'sesame'",
        *(each for role in ("almost", "capture") for each in (f"CREATE ROLE {role}", f"GRANT {role} TO idle")),
        "GRANT SELECT, REPLICATION CLIENT ON *.* TO almost",
    )
    assert "ROLE" not in doctor(url(server, "idle"), status=1)
    server.sql("GRANT SELECT, REPLICATION CLIENT, REPLICATION SLAVE ON *.* TO capture")
    report = doctor(url(server, "idle"), status=1)
    assert "SET DEFAULT ROLE `capture`" in report
    assert not re.search("GRANT|almost", report)
    follow(server, report)
    doctor(url(server, "idle"))


@pytest.mark.slow
def test_it_fails_only_where_a_run_would(doctor, tailrace):
    with servers.own("mariadb", "--binlog-do-db=shop") as server, socket.socket() as deaf:
        server.sql(
            *SHOP,
            "CREATE DATABASE quiet",
            "CREATE TABLE quiet.parts (n INT) PARTITION BY HASH (n)",
            "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO cdc",
            "GRANT SELECT ON quiet.* TO cdc",
            "GRANT SELECT ON shop.parent TO cdc",
            "GRANT INSERT ON shop.child TO cdc",
        )
        report = doctor(url(server), status=1)
        assert "shop.child" in tailrace.error("run", url(server), "--until-end")
        assert "tables" in marked(doctor(url(server), "--snapshot", "never"), "WARN")
        follow(server, re.sub("(?s)WARN.*?(?=FAIL|$)", "", report))
        doctor(url(server))
        tailrace("run", url(server), "--until-end")

        assert "binlog_do_db = quiet" in doctor(url(server, path="/quiet"), status=1)
        report = doctor(url(server, path=""), "--tables", "quiet.*,shop.absent")
        assert all(each in report for each in ("binlog_do_db = quiet", "'quiet.parts'", "'shop.absent'"))
        assert "source.unknown_database" in doctor(f"{server.url}/shoq", status=1).codes
        assert "server_id" in doctor(url(server), "--server-id", str(server.sql("SELECT @@server_id")[0][0]), status=1)
        assert "binlog.000099" in doctor(url(server), "--from", "binlog.000099:4", status=1)
        assert "source.login_refused" in doctor(url(server, "nobody"), status=1).codes

        deaf.bind(("127.0.0.1", 0))
        report = doctor(url(server).replace("@", f"@127.0.0.1:{deaf.getsockname()[1]},"))
        assert marked(report, "FAIL") == ["connection"]

        restart(server, ["--skip-log-bin"])
        restart(server, follow(server, doctor(url(server), status=1)))
        tailrace.write("tailrace.toml", f'source = "{url(server)}"')
        doctor()


def test_an_unknown_definition_or_a_grant_on_some_columns_fails_a_snapshot(shop, doctor):
    user = f"partial_{shop.name}"
    shop.sql(
        "CREATE TABLE odd (id INT PRIMARY KEY, v ENUM('a', '?'))",
        f"CREATE USER {user} IDENTIFIED BY 'sesame'",
        f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}",
        f"GRANT SELECT (id) ON t TO {user}",
    )
    report = doctor(url(shop.server, user, f"/{shop.name}"), status=1)
    shop.sql(f"DROP USER {user}")
    assert f"GRANT SELECT ON `{shop.name}`.`t`" in report
    assert marked(doctor(shop.url, status=1), "FAIL") == ["tables"]
    assert re.search(rf"WARN +tables: .*'{shop.name}.odd'", doctor(shop.url, "--snapshot", "never"))


@pytest.mark.parametrize("source", [(), ("binlog.000001",)])
def test_it_takes_only_a_server(doctor, source):
    assert "code: settings.missing_value" in doctor(*source, status=2)


def test_only_readers_of_events_are_warned_of_cascades_and_table_destinations_are_told_of_repairs(db, doctor):
    db.sql(
        "CREATE TABLE p (id INT PRIMARY KEY, code CHAR(2) UNIQUE)",
        "CREATE TABLE by_id (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE)",
        "CREATE TABLE by_code (id INT PRIMARY KEY, p CHAR(2), FOREIGN KEY (p) REFERENCES p (code) ON UPDATE CASCADE)",
    )
    replica = db.url, "--to", "sqlite:///copy.db"
    report = doctor(*replica)
    assert "source.cascades_not_logged" not in report.codes
    assert f"'{db.name}.by_code', after a key update in '{db.name}.p'" in report
    assert "by_id" not in report
    report = doctor(*replica, "--tables", f"{db.name}.by_id", "--to", "out.jsonl")
    assert "source.cascades_not_logged" in report.codes
    assert f"after a delete in '{db.name}.p': '{db.name}.p' is not captured" in report
    report = doctor(*replica, "--tables", f"{db.name}.p,{db.name}.by_id")
    assert "follow every cascade" in report
    assert "source.cascades_not_logged" in doctor(*replica, "--consumer", "app").codes
