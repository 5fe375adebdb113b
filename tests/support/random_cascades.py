"""Plays random writes on random graphs of foreign keys into the three replicas and a file, and compares every table.

    TMPDIR=/dev/shm python -m tests.support.random_cascades SERVER STATEMENTS SEED

It works in rounds, under kills and snapshots, as `random_copies` does. A repair would hide a wrong cascade, so the run
also fails if a table is read again without need.
"""

import re
from collections import Counter
from contextlib import closing

import psycopg

from tailrace import Control, TailraceError
from tests.support import oracle, random_copies, replicas, servers
from tests.support.cases import MismatchError, brief
from tests.support.random_cascade_source import CascadingSource
from tests.support.random_copies import NOT_DURABLE, RandomCopies
from tests.support.random_graphs import HIDDEN

RATES = (200, 200, 400, 2000)
"""The values of --snapshot-rate, of which each start of the cluster takes one. A chunk has a quarter as many rows."""
PAUSED_STEPS, RUNNING_STEPS = 560, 40
_ROW_OPS = {"Write": "insert", "Update": "update", "Delete": "delete"}


class ConnectedPostgres(replicas.Postgres):
    """A replica that is read through one connection, since connecting costs more than comparing a small table."""

    def __init__(self):
        super().__init__()
        self.connection = psycopg.connect(self.url, autocommit=True, prepare_threshold=None)

    def sql(self, statement):
        return self.connection.execute(statement).fetchall()


class ConnectedMysql(replicas.Mysql):
    """The same for MySQL."""

    def __init__(self, server):
        super().__init__(server)
        self.connection = oracle.connect(server)
        servers.execute(self.connection, [f"USE {self.database}", "SET sql_mode = 'ANSI_QUOTES'"])

    def sql(self, statement):
        return servers.execute(self.connection, [statement])

    def rows(self, db, table, types):
        return oracle.select(self.connection, servers.quoted(table), types)


class LoggedRows:
    """The rows events in a server's binlog, as the server lists them."""

    def __init__(self, source):
        self._connection, self._events = source.watcher, {}
        self._file, self._offset = source.server.position().split(":")
        self._tables = {}

    def read_on(self):
        listing = "SHOW BINLOG EVENTS IN %s FROM %s", (self._file, int(self._offset))
        for file, start, kind, _, end, info in servers.execute(self._connection, [listing]):
            self._offset = end
            if kind == "Table_map":
                self._tables[info.split()[1]] = info.partition(".")[2].rstrip(")")
            elif "_rows" in kind and (op := _ROW_OPS.get(kind.partition("_")[0])):
                self._events[file, start] = self._tables[info.split()[1]], op

    def has(self, event):
        """Return whether the binlog has a rows event of this table and kind at the event's position."""
        return self._events.get((event["file"], event["pos"])) == (event["table"], event["op"])


class RandomCascades(RandomCopies):
    """One stream from a `CascadingSource`."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        source = self._source
        self._run += ("--tables", f"{self._db}.*,!{self._db}.*{HIDDEN}")
        self._logs_cascades = not source.server.program.mariadb and source.server.program.version >= (9, 6)
        self._logged_rows, self._log_offsets = LoggedRows(source), {}
        self._rate, self._steps, self._is_paused = None, 0, False
        self._unfinished = set(self._captured(source.graphs))
        """The tables whose first or requested snapshot the log does not yet show as complete."""
        self._for_file = {"rounds", *self._unfinished}
        self._may_be_read = {"rounds", *(graph.name for graph in source.graphs)}
        """The graphs of which a snapshot was asked for in this round."""
        self._read, self._excused = set(), set()
        source.watched, source.on_cascade = self._unfinished, self._count_overlap

    def _captured(self, graphs):
        return [table.name for graph in graphs for table in graph.tables if not table.name.endswith(HIDDEN)]

    def _begin(self):
        """The first snapshot runs under the writes of the first round."""
        self._start(wait=True)

    def _start(self, *, wait):
        self._rate = self._chance.choice(RATES) if self._rate else RATES[1]
        self._cluster = self._tailrace.start(*self._run, "--snapshot-rate", self._rate, wait=wait)

    def _step(self):
        """Unless a requested snapshot is under way, the stream reads in bursts, since large batches cost less."""
        self._steps += 1
        if self._steps % RUNNING_STEPS == 0:
            self._read_logs()
            self._set_paused(not self._unfinished and self._steps % (PAUSED_STEPS + RUNNING_STEPS) >= RUNNING_STEPS)
        super()._step()

    def _set_paused(self, is_paused):
        if is_paused != self._is_paused:
            self._cluster.ask("pause" if is_paused else "resume")
            self._is_paused = is_paused

    def _kill(self):
        """The victim is at work on a burst."""
        self._set_paused(False)
        for _ in range(self._chance.randrange(RUNNING_STEPS)):
            super()._step()
        super()._kill()

    def _mark(self):
        self._set_paused(False)
        super()._mark()

    def _requests(self):
        return self._chance.choice((0, 0, 0, 1, 2, 3))

    def _request_snapshot(self):
        """A round's requests go to one graph, so that the others still may not be read. Large ones are preferred."""
        source, chance = self._source, self._chance
        graphs = [each for each in source.graphs if each.name in self._may_be_read] or source.graphs
        (graph,) = chance.choices(graphs, [each.tables[0].size + 20 for each in graphs])
        if not (tables := self._captured([graph])):
            return
        tables = chance.sample(tables, chance.randint(1, min(len(tables), 3)))
        kinds = chance.sample(["file", *(copy.kind for copy in self._copies)], chance.choice((0, 1, 1, 2)))
        self._set_paused(False)
        self._cluster.wait_for(lambda: (status := self._cluster.status()) and status["state"] == "RUNNING")
        cursors = {_kind_of(each["name"]): each["name"] for each in self._status()["cursors"]}
        source.note(f"snapshot {' '.join(tables)} for {' '.join(kinds) or 'all'}")
        self._read_logs()
        self._cluster.wait_for(lambda: self._is_accepted(tables, [cursors[each] for each in kinds]))
        self._unfinished.update(tables)
        self._may_be_read.add(graph.name)
        if not kinds or "file" in kinds:
            self._for_file.update(tables)
        source.focus(graph)
        self.tally["requests"] += 1

    def _is_accepted(self, tables, audience):
        """Request a snapshot. The stream refuses that until it has read the DDL that names these tables."""
        try:
            Control(str(self._tailrace.folder / ".tailrace")).snapshot(*tables, audience=audience)
        except TailraceError as error:
            if error.code != "snapshot.unknown_table":
                raise
            return False
        return True

    def _status(self):
        return self._cluster.wait_for(self._cluster.status)

    def _read_logs(self):
        """Note the snapshots that have ended since the last call."""
        for path in self._tailrace.folder.glob("run-*.err"):
            with path.open("rb") as file:
                file.seek(self._log_offsets.get(path, 0))
                text = b"".join(line for line in file if line.endswith(b"\n"))
            self._log_offsets[path] = self._log_offsets.get(path, 0) + len(text)
            for table, rows in re.findall(r"The snapshot of '\w+\.(\w+)'.* is complete: ([\d,]+)", text.decode()):
                self.tally["snapshots"] += 1
                self.tally["chunked snapshots"] += int(rows.replace(",", "")) > self._rate // 4
                self._unfinished.discard(table)
                self._read.add(table)

    def _count_overlap(self, tables):
        if tables & self._unfinished:
            self._read_logs()
            self.tally["overlaps"] += bool(tables & self._unfinished)

    def _settle(self):
        super()._settle()
        self._await(self._check_no_repair_is_due)
        self._read_logs()
        excused = self._may_be_read | self._source.altered
        for table in sorted(self._read):
            name = table.partition("_")[0]
            if name not in excused | self._excused and (self._logs_cascades or name in self._source.exact):
                raise MismatchError(f"{table} was read again, although it needs no repair")
        self.tally["strict comparisons"] += sum(
            graph.name not in excused | self._excused and (self._logs_cascades or graph.is_exact)
            for graph in self._source.graphs
        )
        self.tally["graph comparisons"] += len(self._source.graphs)
        # `status` lags a little, so a repair may outlast its round.
        self._excused = excused | self._excused & {table.partition("_")[0] for table in self._read}
        for each in (self._may_be_read, self._source.altered, self._read, self._unfinished):
            each.clear()

    def _check_no_repair_is_due(self):
        status = self._status()
        stale = [each["stale_tables"] for each in status["cursors"] if each.get("stale_count")]
        if stale or status["snapshot"] or status["snapshot_requests"]:
            raise MismatchError(f"the repairs do not end: the stale tables are {stale}, and {status['snapshot']}")

    def _check_file(self):
        self._logged_rows.read_on()
        super()._check_file()
        self._brought |= self._for_file
        self._for_file = set()

    def _check_event(self, event, may_be_read):
        """Besides its own snapshots, the file gets only what the binlog has."""
        super()._check_event(event, may_be_read | self._for_file)
        if event["op"] == "truncate":
            is_extra = event["table"] not in may_be_read | self._for_file
        else:
            is_extra = not (event["op"] == "read" or event.get("sql") or self._logged_rows.has(event))
        if is_extra:
            raise MismatchError(f"the file got an event that the binlog does not have: {brief(event)}")


def _kind_of(cursor):
    return cursor.partition(":")[0] if "://" in cursor else "file"


def run(server, replica_server, folder, statements, seed, *, kinds=(), **settings):
    """Do as `random_copies.run` does, on graphs of foreign keys."""
    if every := [replicas.of_kind(kind, folder) for kind in kinds]:
        return random_copies.play(CascadingSource, RandomCascades, server, every, folder, statements, seed, **settings)
    postgres, mysql = ConnectedPostgres(), ConnectedMysql(replica_server)
    with closing(postgres.connection), closing(mysql.connection):
        every = replicas.Sqlite(folder), postgres, mysql
        return random_copies.play(CascadingSource, RandomCascades, server, every, folder, statements, seed, **settings)


def summary(tally):
    return (
        "{total} statements ({migrations} DDL; {refused} more were refused) on {graphs} graphs; "
        "in a sample, {cascading DELETE} of {parent DELETE} parent deletes and {cascading UPDATE} of {parent UPDATE} "
        "key updates cascaded; {overlaps} cascades reached a table with an unfinished snapshot; {kills} kills, "
        "{requests} snapshot requests, {snapshots} snapshots and repairs ({chunked snapshots} of several chunks); "
        "{rounds} rounds, {strict comparisons} of {graph comparisons} graph comparisons with no repair allowed"
    ).format_map(tally + Counter(total=tally["writes"] + tally["migrations"]))


if __name__ == "__main__":
    random_copies.main(__doc__, run, summary, ddl_share=0.001, longest_round=4000, source_options=NOT_DURABLE)
