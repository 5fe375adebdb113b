"""This module plays the SQL cases of tests/cases/copies into the three replicas and a file, and compares the tables.

CONTRIBUTING.md describes a case's lines. Cases advance together, each in its own database, so one run serves them all.
"""

import re
import tempfile
from contextlib import ExitStack, closing
from itertools import zip_longest

import pymysql

from tests.support import oracle, replicas, servers
from tests.support.cases import Case, MismatchError, RunError, brief
from tests.support.cluster import Tailrace
from tests.support.copies import DRIVER_ERRORS, Copy, EventFile

WITHOUT_REPLICAS = "-- run without replicas"
_IN_REPLICA = re.compile(r"-- (?:copy|expect)(?: in ([a-z ]+))?: (.*)")


def all_cases():
    return Case.all(["copies"])


def may_share(case):
    """Return whether the case can share its runs with others."""
    return WITHOUT_REPLICAS not in case.lines


def phases(case):
    """Return the lines to play before each run, each with the line that asks for the run, and then the last lines."""
    groups = [[]]
    for line in case.lines:
        groups[-1].append(line)
        if line in ("-- run", WITHOUT_REPLICAS):
            groups.append([])
    if any(line and not line.startswith("--") for line in groups[-1]):
        groups[-1].append("-- run")
        groups.append([])
    return groups


class CopyCaseRunner:
    """One case in its database."""

    def __init__(self, case, db, copies):
        self.case, self.db, self._copies = case, db, copies
        self.failure = None
        self._in_place = self._no_snapshot = self._had_snapshot = False
        left_out = case.setting("not captured").split()
        self._shadows = {*case.setting("shadows").split(), *left_out}
        self.patterns = [f"{db.name}.*", *(f"!{db.name}.{table}" for table in left_out)]

    def attempt(self, step, *arguments):
        """Take a step, unless the case has failed already."""
        try:
            if not self.failure:
                step(*arguments)
        except (MismatchError, *DRIVER_ERRORS) as error:
            self.failure = str(error)

    def play(self, lines):
        for line in lines:
            if line == "-- in place":
                self._in_place = True
            elif line == "-- no snapshot":
                assert self._had_snapshot, "the log does not show the first snapshot, so it cannot show another"
                self._no_snapshot = True
            elif found := _IN_REPLICA.fullmatch(line):
                for copy in self._copies:
                    if copy.kind in (found[1] or copy.kind).split():
                        self._in_replica(copy, *found[2].partition(" => ")[::2])
            elif line and not line.startswith("--"):
                self._in_source(line.replace("{db}", self.db.name))

    def _in_source(self, line):
        try:
            self.db.sql(line)
        except pymysql.MySQLError as error:
            raise MismatchError(f"the server refused {line[:120]}: {error}") from None

    def _in_replica(self, copy, statement, wanted):
        statement = re.sub(r"\{(\w+)\}", lambda name: copy.name(self.db.name, name[1]), statement)
        try:
            found = " ".join(str(value) for row in copy.replica.sql(statement) for value in row)
        except DRIVER_ERRORS as error:
            raise MismatchError(f"{copy.kind} refused {statement}: {error}") from None
        if found != wanted:
            raise MismatchError(f"in {copy.kind}, {statement} gave {found!r}, not {wanted!r}")

    def check_replicas(self, observer):
        tables = oracle.tables(observer, self.db.name)
        for copy in self._copies:
            copy.check(self.db.name, {name: table for name, table in tables.items() if name not in self._shadows})
            copy.check_no_staging(self.db.name)

    def check_log(self, log):
        if found := re.search(rf"The snapshot of '{self.db.name}\..*", log):
            self._had_snapshot = True
            if self._no_snapshot:
                raise MismatchError(f"a table was read again: {found[0]}")

    def check_file(self, events):
        for event in events:
            if self._in_place and event["db"] == self.db.name and event["op"] in ("read", "truncate"):
                raise MismatchError(f"the file got a table again: {brief(event)}")


def _run(tailrace, arguments):
    done = tailrace("run", *arguments, "--until-end", check=False)
    if done.returncode or "Traceback" in done.stderr:
        raise RunError(f"exit {done.returncode}:\n{done.stderr[-3000:]}")
    return done.stderr


def replay(cases, flavour):
    """Play the cases together in one stream. Return what was wrong with each, or None. It may raise RunError."""
    server = servers.shared(flavour)
    with ExitStack() as stack:
        tailrace = stack.enter_context(closing(Tailrace(stack.enter_context(tempfile.TemporaryDirectory()))))
        observer = stack.enter_context(oracle.connect(server))
        copies, file = [Copy(each) for each in replicas.every(tailrace.folder)], EventFile(tailrace.folder)
        runners = [CopyCaseRunner(case, stack.enter_context(closing(server.database())), copies) for case in cases]
        source = (server.url, "--tables", ",".join(pattern for runner in runners for pattern in runner.patterns))
        for groups in zip_longest(*map(phases, cases), fillvalue=()):
            for runner, lines in zip(runners, groups, strict=True):
                runner.attempt(runner.play, lines)
            asked = {line for lines in groups for line in lines} & {"-- run", WITHOUT_REPLICAS}
            if not asked:
                continue
            destinations = [file] if WITHOUT_REPLICAS in asked else [file, *copies]
            log = _run(tailrace, (*source, *(word for each in destinations for word in each.arguments)))
            events = file.new_events()
            for runner, lines in zip(runners, groups, strict=True):
                if "-- run" in lines:
                    runner.attempt(runner.check_replicas, observer)
                runner.attempt(runner.check_file, events)
                runner.attempt(runner.check_log, log)
        return {runner.case: runner.failure for runner in runners}
