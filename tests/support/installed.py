"""`bin/check-wheel` runs this in an empty folder, with a Python that has only the wheel and what the wheel requires."""

import importlib
import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import tailrace
from tailrace.demo import programs, shop
from tailrace.demo.server import ThrowawayServer

PROTOCOL = Path(__file__).parents[2] / "protocol"
TABLES = ("products", "customers", "orders", "readings")
READINGS = (
    "CREATE TABLE readings (id INT PRIMARY KEY, value DOUBLE, taken DATE)",
    "INSERT INTO readings VALUES (1, 0.1, '2024-02-29'), (2, -1.5e300, NULL)",
)


def command(*arguments):
    return subprocess.run(["tailrace", *arguments], stdout=subprocess.PIPE, check=True, timeout=1000).stdout


def as_text(rows):
    return [list(map(str, row)) for row in rows]


def check_the_environment():
    assert not any(map(shutil.which, ("cc", "c++", "gcc", "g++", "clang")))
    assert Path(tailrace.__file__).is_relative_to(sys.prefix)
    for source in PROTOCOL.rglob("*.pyx"):
        name = ".".join(source.relative_to(PROTOCOL).with_suffix("").parts)
        assert importlib.import_module(f"tailrace.protocol.{name}").__file__.endswith(".so")


def check_the_demo():
    """Its server must give the changes that the demo's recording has."""

    def changes(output):
        events = map(json.loads, output.splitlines())
        return [(event["op"], event["before"], event["after"]) for event in events if event["op"] != "ddl"]

    shown = changes(command("demo"))
    assert {op for op, _, _ in shown} == {"insert", "update", "delete"}
    assert shown == changes(command("run", shop.RECORDING, "--state", "recording"))


def check_a_copy():
    """The first run takes a snapshot, and the second resumes in the binlog."""
    tables, first_rows, *later = (step[1:] for step in shop.steps())
    program = programs.obtain("mysql84", lambda text: print(text, file=sys.stderr))
    with ThrowawayServer(program) as server, shop.connect(server) as source:
        for steps in ([tables, first_rows, READINGS], [*later, ["UPDATE readings SET value = value / 3"]]):
            for statements in steps:
                shop.execute(source, *statements)
            command("run", f"{server.url}/shop", "--to", "sqlite:///shop.db", "--until-end")
            with closing(sqlite3.connect("shop.db")) as copy:
                for query in (f"SELECT * FROM {table} ORDER BY 1" for table in TABLES):
                    assert as_text(copy.execute(query)) == as_text(shop.execute(source, query)), query


if __name__ == "__main__":
    check_the_environment()
    check_the_demo()
    check_a_copy()
