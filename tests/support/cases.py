"""This module runs SQL cases on a real server, and compares what `tailrace run` reports with the server's rows.

CONTRIBUTING.md describes a case's lines.
Cases advance together, each in its own database, so one run serves all of them.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from itertools import groupby, zip_longest
from pathlib import Path
from typing import NamedTuple

import pymysql

from tests.support import oracle, servers
from tests.support.cluster import ReportedError

FOLDER = Path(__file__).parent.parent / "cases"
MODES = ("default", "full")
DDL = re.compile(r"(/\*[^!].*?\*/\s*)*(ALTER|RENAME|DROP|TRUNCATE|CREATE OR REPLACE)\b", re.I)
IMAGES = {"insert": (False, True), "update": (True, True), "delete": (True, False), "read": (False, True)}


class MismatchError(Exception):
    """The output and the server disagree."""


class RunError(Exception):
    """A run of the cluster failed, and the failure cannot be attributed to one of the cases that shared it."""


@dataclass(frozen=True)
class Case:
    """One file of tests/cases/."""

    name: str
    lines: tuple

    @classmethod
    def all(cls, folders=("schema", "transactions", "values")):
        return [
            cls(path.relative_to(FOLDER).with_suffix("").as_posix(), tuple(path.read_text("utf-8").splitlines()))
            for folder in folders
            for path in sorted((FOLDER / folder).rglob("*.sql"))
        ]

    def setting(self, name):
        return next((line.partition(":")[2].strip() for line in self.lines if line.startswith(f"-- {name}:")), "")

    def applies(self, flavour, mode):
        names = {flavour, "mariadb"} if flavour == servers.NEWER_MARIADB else {flavour}
        is_for_server = not names.isdisjoint((self.setting("on") or flavour).split())
        return is_for_server and mode in (self.setting("metadata") or mode).split()

    @property
    def alone(self):
        return "-- alone" in self.lines or bool(self.setting("refuse"))

    def phases(self):
        """Return the lines to execute before each run. The first run starts the stream."""
        phases = [[]] if "-- start" in self.lines else [[], []]
        for line in self.lines:
            if line in ("-- start", "-- run"):
                phases.append([])
            else:
                phases[-1].append(line)
        return phases


class Commit(NamedTuple):
    """A statement that changed rows, with all rows before and after it."""

    statement: str
    earlier: Counter
    later: Counter
    tables: dict


class CaseRunner:
    """One case in its database, and the states through which the server has taken it."""

    def __init__(self, case, db, observer):
        self.case, self.db, self.observer = case, db, observer
        self.rows = Counter()
        self.commits = []
        self.truncates = 0

    def play(self, lines, *, streamed):
        for line in lines:
            if line == "-- reconnect":
                self.db.close()
            elif line and not line.startswith("--"):
                self._execute(line.replace("{db}", self.db.name))
                tables = oracle.tables(self.observer, self.db.name)
                earlier = self.rows
                self.rows = Counter(comparable(name, row, tables) for name in tables for row in tables[name].rows)
                self.truncates += streamed and line.startswith("TRUNCATE")
                if streamed and self.rows != earlier and not DDL.match(line):
                    self.commits.append(Commit(line, earlier, self.rows, tables))

    def check_snapshot(self, events):
        """Check that a snapshot of the final tables has each row once, with the values that the stream gave."""
        tables = oracle.tables(self.observer, self.db.name)
        for event in events:
            if event["op"] != "read":
                raise MismatchError(f"a snapshot of quiet tables holds: {brief(event)}")
            check_envelope(event, tables)
        wanted = Counter(comparable(name, row, tables) for name in tables for row in tables[name].rows)
        got = Counter(comparable(event["table"], event["after"], tables) for event in events)
        if got != wanted:
            missing, extra = (brief(next(iter(difference), "nothing")) for difference in (wanted - got, got - wanted))
            raise MismatchError(f"the snapshot differs\n  server:   {missing}\n  reported: {extra}")

    def _execute(self, line):
        try:
            self.db.sql(line.removeprefix("! "))
        except pymysql.MySQLError as error:
            if not line.startswith("! "):
                raise MismatchError(f"the server refused {line[:120]}: {error}") from None
        else:
            if line.startswith("! "):
                raise MismatchError(f"the server took: {line}")

    def check(self, events, *, whole=True):
        """Check that the events are this case's commits or, unless `whole`, the first few of them."""
        changes = (event for event in events if event["op"] not in ("ddl", "truncate"))
        transactions = [list(group) for _, group in groupby(changes, lambda event: event["tx"])]
        for commit, transaction in zip_longest(self.commits, transactions):
            if commit is None:
                raise MismatchError(f"a change that the server never made: {brief(transaction[0])}")
            if whole or transaction:
                check_commit(commit, transaction or [])
        if whole and sum(event["op"] == "truncate" for event in events) != self.truncates:
            raise MismatchError("there must be one truncate event for each TRUNCATE")


def brief(value):
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:900]


def comparable(table, row, tables):
    """Return one string for a row. 5 and 5.0 are the same only in a floating-point column."""

    def value(item, kind):
        if kind == "vector" and isinstance(item, list):
            return [value(number, "float") for number in item]
        return float(item) if kind in ("float", "double") and type(item) is int else item

    values = {name: value(item, tables[table].types.get(name)) for name, item in row.items()}
    return json.dumps([table, values], sort_keys=True, ensure_ascii=False)


def check_envelope(event, tables):
    if event["table"] not in tables:
        raise MismatchError(f"no such table: {brief(event)}")
    if IMAGES.get(event["op"]) != (event["before"] is not None, event["after"] is not None):
        raise MismatchError(f"op and images disagree: {brief(event)}")
    row, key = event["after"] or event["before"], tables[event["table"]].key
    if key and event["key"] != {name: row.get(name) for name in key}:
        raise MismatchError(f"the key is not the row's {key}: {brief(event)}")


def check_commit(commit, events):
    """Apply a reported transaction, event by event, to the earlier rows, and compare the result with the server's."""

    def key(table, row):
        return json.dumps([table, *(row.get(name) for name in commit.tables[table].key)])

    where = commit.statement[:120]
    rows = commit.earlier.copy()
    keys = {key(*json.loads(row)) for row in rows}
    for event in events:
        check_envelope(event, commit.tables)
        table, before, after = event["table"], event["before"], event["after"]
        if before is not None:
            if rows[old := comparable(table, before, commit.tables)] < 1:
                raise MismatchError(f"no such old row in: {where}\n  reported: {brief(old)}")
            rows[old] -= 1
            keys.discard(key(table, before))
        if after is not None:
            if commit.tables[table].key and key(table, after) in keys:
                raise MismatchError(f"a second row with the key {key(table, after)} in: {where}")
            rows[comparable(table, after, commit.tables)] += 1
            keys.add(key(table, after))
    if +rows != commit.later:
        missing, extra = (
            brief(next(iter(difference), "nothing")) for difference in (commit.later - rows, rows - commit.later)
        )
        raise MismatchError(f"rows differ after: {where}\n  server:   {missing}\n  reported: {extra}")


def is_refusal(done, code, *names):
    """Return whether a run failed with this error code, and its message or hint mentions each of the names."""
    _, failed, printed = f"\n{done.stderr}".rpartition("\nerror: ")
    error = ReportedError(printed)
    return done.returncode == 1 and bool(failed) and error.code == code and all(name in error for name in names)


class Stream:
    """`tailrace run` to a file, resumed at each call."""

    def __init__(self, server, databases, folder, snapshot="never"):
        self.databases, self.folder, self.written = databases, folder, b""
        self.command = [sys.executable, "-m", "tailrace", "run", server.url, "--snapshot", snapshot, "--until-end"]
        self.command += [
            "--tables",
            ",".join(f"{name}.*" for name in databases),
            "--state",
            "state",
            "--to",
            "out.jsonl",
        ]

    def run(self, refusal=""):
        """Run once, and return every event so far by database. `refusal` is an error's code, then names it mentions."""
        try:
            done = subprocess.run(self.command, cwd=self.folder, capture_output=True, text=True, timeout=60)
        except subprocess.TimeoutExpired as error:
            raise RunError(f"the run did not end: {error.stderr}") from None
        if "Traceback" in done.stderr or (not is_refusal(done, *refusal.split()) if refusal else done.returncode):
            wanted = f"1 and {refusal}" if refusal else "0"
            raise RunError(f"exit {done.returncode}, wanted {wanted}:\n{done.stderr[-3000:]}")
        return self._events()

    def _events(self):
        out = self.folder / "out.jsonl"
        earlier, self.written = self.written, out.read_bytes() if out.exists() else b""
        if not self.written.startswith(earlier):
            raise RunError("a run changed what the run before it had written")
        try:
            events = [json.loads(line) for line in self.written.splitlines()]
        except ValueError as error:
            raise RunError(f"a line is not JSON: {error}") from None
        if len({event["id"] for event in events if isinstance(event["id"], str)}) < len(events):
            raise RunError("the events' ids are not distinct strings")
        if uncaptured := [event for event in events if event["db"] not in self.databases]:
            raise RunError(f"an event of a database that is not captured: {brief(uncaptured[0])}")
        return {name: [event for event in events if event["db"] == name] for name in self.databases}


def replay(cases, flavour, mode):
    """Run the cases together on a new server. Return what was wrong with each, or None. It may raise RunError."""
    failures = dict.fromkeys(cases)

    def attempt(runner, step, *arguments, **options):
        try:
            if not failures[runner.case]:
                step(*arguments, **options)
        except MismatchError as error:
            failures[runner.case] = str(error)

    with (
        servers.own(flavour, full=mode == "full") as server,
        oracle.connect(server) as observer,
        tempfile.TemporaryDirectory() as folder,
    ):
        runners = [CaseRunner(case, server.database(), observer) for case in cases]
        stream = Stream(server, [runner.db.name for runner in runners], Path(folder))
        rounds = list(zip_longest(*(case.phases() for case in cases), fillvalue=()))
        for number, phases in enumerate(rounds, 1):
            for runner, lines in zip(runners, phases, strict=True):
                attempt(runner, runner.play, lines, streamed=number > 1)
            refusal = cases[0].setting("refuse") if number == len(rounds) else ""
            events = stream.run(refusal)
            for runner in runners:
                attempt(runner, runner.check, events[runner.db.name], whole=not refusal)
        for runner in runners:
            runner.db.close()
        if not cases[0].setting("refuse"):
            (snapshot_folder := Path(folder, "snapshot")).mkdir()
            events = Stream(server, stream.databases, snapshot_folder, "only").run()
            for runner in runners:
                attempt(runner, runner.check_snapshot, events[runner.db.name])
    return failures
