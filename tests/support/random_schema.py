"""This module runs random DDL and DML, and compares the reader's output with the server's tables at each step.

python -m tests.support.random_schema FLAVOUR STATEMENTS SEED [full] [keys]

The reader runs long after the statements, so only its catalog can know the tables. It is restarted from its
checkpoint at random. One of the two databases is not captured.
"""

import bisect
import json
import logging
import random
import sys
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import pymysql

from tailrace.actors.readers.binlog import BinlogReader
from tailrace.protocol.batch.events import Ddl, Events, Row
from tailrace.protocol.formats.tailrace import _tailrace
from tailrace.protocol.lifecycle import State
from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.schema.information_schema import ColumnRow, TableRow, build
from tests.actors.readers.streams import Stream
from tests.support import cases, oracle, servers
from tests.support.random_sql import RandomKeys, RandomSql, qualified
from tests.support.servers import execute

ROUND = 500
LABELS = {"a", "b", "it's", "c\\d", "c\\\\d", "(x)", "z"}


class ServerTable(NamedTuple):
    """A table as the server has it."""

    definition: object
    content: oracle.Table
    indexes: list
    unique_columns: set


class Step(NamedTuple):
    sql: str
    end: tuple
    earlier: dict
    later: dict


def comparable_definition(table):
    fields = ("name", "type", "nullable", "unsigned", "length", "scale", "charset", "labels", "generated")
    return [[getattr(column, name) for name in fields] for column in table.columns], table.key


def is_garbled(table):
    """MySQL 5.7 damages labels that two columns in a wide character set share. The next statement drops the table."""
    wide = [column for column in table.columns if column.labels and column.charset in ("ucs2", "utf16")]
    return any(label not in LABELS for column in wide for label in column.labels)


def counted(name, table_state, without=()):
    rows = (
        {column: value for column, value in row.items() if column not in without} for row in table_state.content.rows
    )
    return Counter(cases.comparable(name, row, {name: table_state.content}) for row in rows)


class RandomSource:
    """Two databases, a generator of statements for them, and their tables as the server last showed them."""

    def __init__(self, server, seed, generator):
        self.server, self.random = server, random.Random(seed)
        self.db, self.other = server.database(), server.database()
        self.watcher = oracle.connect(server)
        self.dialect = Dialect.of(*self.query("SELECT @@version, @@lower_case_table_names")[0])
        self.tables, self.tally = {}, Counter()
        self.sql = generator(
            self.random,
            (self.db.name, self.other.name),
            self.dialect,
            lambda *name: table_state.content.types if (table_state := self.table_state(name)) else {},
            lambda *name: table_state.indexes if (table_state := self.table_state(name)) else [],
        )

    def revive(self, sql):
        """Some statements crash the server itself. The run continues with whatever the server recovers."""
        print(f"the server died of: {sql}", file=sys.stderr)
        self.tally["crashes"] += 1
        self.db.close()
        self.server.kill()
        self.server.start()
        self.watcher = oracle.connect(self.server)

    def close(self):
        with suppress(pymysql.Error):  # A server that died must not hide the statement that killed it.
            self.db.sql(f"DROP DATABASE {self.db.name}", f"DROP DATABASE {self.other.name}")
            self.watcher.close()
        self.db.close()

    def query(self, sql, arguments=None):
        return execute(self.watcher, [(sql, arguments)])

    def table_state(self, name):
        return self.tables.get((name[0], self.dialect.stored(name[1])))

    def look(self, name):
        """SHOW costs a fraction of information_schema."""
        try:
            shown = self.query(f"SHOW FULL COLUMNS FROM {qualified(name)}")
        except pymysql.ProgrammingError:
            self.tables.pop(name, None)
            return
        columns = [
            ColumnRow(at, column, kind, collation and collation.partition("_")[0], nullable, None, mark, extra, None)
            for at, (column, kind, collation, nullable, mark, _, extra, *_) in enumerate(shown, 1)
        ]
        parts = self.query(f"SHOW INDEX FROM {qualified(name)}")
        # The server lists the index that it takes for the key first, and marks its columns.
        has_key = any(row.column_key == "PRI" for row in columns)
        key = tuple(part[4] for part in parts if has_key and part[2] == parts[0][2])
        table = build(TableRow(*name, "", None, None), columns, (), self.dialect).table()._replace(key=key)
        content = oracle.Table({column.name: column.type for column in table.columns}, key, [])
        unique = {part[4] for part in parts if not part[1]}
        self.tables[name] = ServerTable(table, content, sorted({part[2] for part in parts}), unique)

    def garbles_labels(self, sql):
        """CONVERT TO keeps the bytes of labels. The catalog does not follow that, and leaves the table unknown."""
        tables = [
            table_state.definition
            for name, text in self.sql.mentioned
            if text in sql and (table_state := self.table_state(name))
        ]
        charsets = {column.charset for table in tables for column in table.columns if column.labels}
        return "CONVERT TO" in sql and charsets and ("SET DEFAULT" in sql or charsets & {"ucs2", "utf16"})


class RandomRun(RandomSource):
    def __init__(self, server, seed, generator):
        super().__init__(server, seed, generator)
        self.stops = random.Random(seed)  # This is separate, since the number of restarts depends on timing.
        self.steps, self.stream = [], Stream()
        self.log = self.last_log()

    def last_log(self):
        return Path(self.query("SELECT @@log_bin_basename")[0][0]).with_name(self.server.position().partition(":")[0])

    def revive(self, sql):
        super().revive(sql)
        self.log = self.last_log()

    def look(self, name):
        super().look(name)
        if name in self.tables:
            self.look_at_rows(name)

    def look_at_rows(self, name):
        table_state = self.tables[name]
        rows = oracle.select(self.watcher, qualified(name), table_state.content.types)
        self.tables[name] = table_state._replace(content=table_state.content._replace(rows=rows))

    def play(self):
        """Whether the server took the statement."""
        name = self.sql.table(True)
        is_dml = self.table_state(name) and self.random.random() < self.sql.DML
        self.sql.mentioned.clear()
        if garbled := [name for name, table_state in self.tables.items() if is_garbled(table_state.definition)]:
            is_dml, sql = False, f"DROP TABLE {self.sql.spelled(garbled[0])}"
        else:
            sql = self.sql.dml(name) if is_dml else self.sql.ddl()
        if self.garbles_labels(sql):
            return False
        try:
            self.db.sql(sql)
        except pymysql.MySQLError as error:
            if error.args[0] in (2006, 2013):
                assert not is_dml, f"the server died of: {sql}"
                self.revive(sql)
            elif not sql.startswith("CREATE OR REPLACE") or not self.dialect.mariadb:  # drops even where it fails
                return False
        earlier = self.tables.copy()
        if is_dml:
            self.look_at_rows((name[0], self.dialect.stored(name[1])))
        else:
            for db, table in {name for name, text in self.sql.mentioned if text in sql}:
                self.look((db, self.dialect.stored(table)))
        self.tally["dml" if is_dml else "ddl"] += 1
        self.steps.append(Step(sql, (self.log.name, self.log.stat().st_size), earlier, self.tables.copy()))
        return True

    def read(self):
        while True:
            reader = BinlogReader(self.db.url, until_end=True)
            stop_at = len(self.stream.events) + self.stops.randint(1, 1500)
            self.stream.read(reader, lambda stop_at=stop_at: len(self.stream.events) >= stop_at)
            self.tally["starts"] += 1
            if reader.state is State.STOPPED:
                return

    def check(self):
        ends = [step.end for step in self.steps]
        groups, position = [[] for _ in ends], self.stream.checkpoint.position
        for event in self.stream.events:
            if isinstance(event, Row | Ddl):
                groups[bisect.bisect_right(ends, (event.file, event.pos))].append(event)
        for step, events in zip(self.steps, groups, strict=True):
            if step.end > (position.file, position.offset):
                break
            try:
                self.check_step(step, events)
            except (AssertionError, cases.MismatchError) as error:
                before = [
                    table_state.definition
                    for name, table_state in step.earlier.items()
                    if step.later.get(name) != table_state
                ]
                raise cases.MismatchError(f"{error}\n  statement: {step.sql}\n  before: {before}") from None
        self.steps, self.stream.events = [], []

    def check_step(self, step, events):
        earlier, later = (
            {name: table_state for (db, name), table_state in tables.items() if db == self.db.name}
            for tables in step[2:]
        )
        if not step.sql.startswith(("INSERT", "UPDATE", "DELETE")):
            self.check_ddl(step, events, earlier, later)
            return
        changed = [name for name in later if later[name] is not earlier[name]]
        unlogged = set()
        if self.dialect.may_omit_generated_columns and not step.sql.startswith("INSERT"):
            unlogged = {
                column.name for name in changed for column in later[name].definition.columns if column.generated
            }
        states = (
            sum((counted(name, side[name], unlogged) for name in changed), Counter()) for side in (earlier, later)
        )
        lines = _tailrace.lines(Events(events).to_batch().payload).splitlines()
        commit = cases.Commit(step.sql, *states, {name: later[name].content for name in changed})
        cases.check_commit(commit, list(map(json.loads, lines)))
        assert all(bool(row.key) == bool(later[row.table].content.key) for row in events), "a key is missing or extra"
        self.tally["rows"] += len(events)

    def check_ddl(self, step, events, earlier, later):
        """Following the outcomes gives the server's definitions, and its rows too unless the event is marked."""
        followed = {name: table_state.definition for name, table_state in earlier.items()}
        for event in Events.from_batch(Events(events).to_batch()):
            if event.table is None:
                continue
            outcome, name = event.outcome, event.table
            followed[name] = outcome.definition
            if not outcome.exists:
                del followed[name]
            elif outcome.definition is None:
                self.tally["unknown"] += 1
            elif event.op == "ddl" and outcome.sources and not event.effects:
                pairs = list(zip(outcome.definition.columns, outcome.sources, strict=True))
                rows = [{new.name: old and row[old] for new, old in pairs} for row in earlier[name].content.rows]
                moved = later[name]._replace(content=later[name].content._replace(rows=rows))
                assert counted(name, moved) == counted(name, later[name]), "rows changed with no mark"
        assert followed.keys() == later.keys(), f"the tables are {sorted(later)}, not {sorted(followed)}"
        for name, table in followed.items():
            if is_garbled(later[name].definition):
                assert table is None, f"{name} is taken as known, though the server garbled its labels"
                continue
            assert table is not None, f"{name} is not known"
            ours, theirs = comparable_definition(table), comparable_definition(later[name].definition)
            assert ours == theirs, f"{name} differs\n  server:   {theirs}\n  reported: {ours}"


def run(server, statements, seed, generator=RandomSql):
    """Run the statements, and return how many of each kind were checked. A difference raises MismatchError."""
    with closing(RandomRun(server, seed, generator)) as random_run:
        for done in range(-30, statements):
            if done == 0:  # The stream starts with tables that only the server can describe.
                random_run.steps.clear()
                random_run.tally.clear()
                random_run.read()
            while not random_run.play():
                pass
            if done >= 0 and (done % ROUND == ROUND - 1 or done == statements - 1):
                try:
                    random_run.read()
                finally:  # A wrong definition explains a halt that follows it.
                    random_run.check()
                assert random_run.stream.place == server.position()
        return random_run.tally


if __name__ == "__main__":
    logging.basicConfig(level=logging.ERROR)
    flavour, statements, seed, *options = sys.argv[1:]
    with servers.own(flavour, full="full" in options) as own:
        print(flavour, dict(run(own, int(statements), int(seed), RandomKeys if "keys" in options else RandomSql)))
