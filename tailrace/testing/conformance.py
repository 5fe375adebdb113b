"""The conformance suite checks that a destination keeps its guarantee through crashes, restores and outages."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

from tailrace.demo.server import ThrowawayServer
from tailrace.testing import kills
from tailrace.testing.pipeline import ClusterProcess, SourceDatabase, default_server

_Rows = Iterable[Mapping[str, Any]]


class DestinationSuite:
    """The tests that every destination must pass. Each runs real clusters against a new destination and database.

    Derive a pytest class from `MessageDestinationSuite` or `TableDestinationSuite`, and implement its hooks.
    """

    exactly_once = False
    """The destination keeps a checkpoint, so it must never repeat a change and must notice a restore."""
    remote = True
    """The destination is reached over a network. If not, the tests of an outage and of silence are left out."""
    kill_steps: Sequence[str] = kills.STEPS
    """The steps of a delivery at which the cluster is killed."""
    _second_writer_codes: Sequence[str] = ("destination.fenced", "destination.ahead")

    def create(self) -> str:
        """Create an empty destination, and return its `--to` value. Clusters run in `self.folder`.

        `self.stack` is an ExitStack that is closed when the test ends.
        """
        raise NotImplementedError("implement create()")

    def back_up(self) -> Callable[[], object]:
        """Back up the whole destination, with its checkpoint, and return a function that restores that backup."""
        raise NotImplementedError("implement back_up(), or set exactly_once = False")

    def outage(self) -> AbstractContextManager[object]:
        """Return a context in which the destination closes its connections and refuses new ones."""
        raise NotImplementedError("implement outage(), or set remote = False")

    def silence(self) -> AbstractContextManager[object]:
        """Return a context in which connections to the destination stay open, but get no answer."""
        raise NotImplementedError("implement silence(), or set remote = False")

    def _server(self) -> ThrowawayServer:
        return default_server()

    def _names(self) -> list[str]:
        return ["orders"]

    def _found(self) -> object:
        raise NotImplementedError

    def _expected(self) -> object:
        raise NotImplementedError

    def __init_subclass__(cls) -> None:
        for name, applies in (
            ("test_a_restored_destination_is_refused", cls.exactly_once),
            ("test_another_stream_is_refused", cls.exactly_once),
            ("test_delivery_resumes_after_an_outage", cls.remote),
            ("test_a_silent_connection_counts_as_an_outage", cls.remote),
        ):
            if name not in vars(cls):
                setattr(cls, name, getattr(DestinationSuite, name) if applies else None)

    def setup_method(self) -> None:
        """Create the source database and the destination. pytest calls this before each test."""
        with ExitStack() as self.stack:
            self.folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory(prefix="tailrace-")))
            self._source = SourceDatabase(self._server(), self.stack)
            self.database = self._source.name
            self._url = self.create()
            self.stack = self.stack.pop_all()

    def teardown_method(self) -> None:
        """End all that the test started. pytest calls this after each test."""
        self.stack.close()

    def _start(self, *flags: str, state: str = "state", kill_at: str = "") -> ClusterProcess:
        tables = ",".join(f"{self.database}.{name}" for name in self._names())
        arguments = (self._source.url, "--workers=1", f"--tables={tables}", f"--to={self._url}", *flags)
        return ClusterProcess(self.folder, self.stack, state, *arguments, kill_at=kill_at)

    def _check(self, when: str) -> None:
        found, expected = self._found(), self._expected()
        assert found == expected, f"{when}, the destination has\n{found}\nbut it should have\n{expected}"

    def _deliver(self, when: str = "after an ordinary run") -> None:
        self._start("--until-end").expect("ok")
        self._check(when)

    def _change_and_wait(self, cluster: ClusterProcess) -> None:
        self._source.change()
        cluster.wait_for(lambda: self._found() == self._expected(), "the changes to be delivered")

    def test_a_kill_at_each_step_of_a_delivery_loses_nothing(self) -> None:
        self._start("--until-end", kill_at="before ack").expect("killed")
        self._deliver("after a kill in the snapshot")
        for step in self.kill_steps:
            self._source.change()
            self._start("--until-end", kill_at=step).expect("killed")
        self._source.change()
        self._deliver("after the kills")

    def test_a_restored_state_folder_resumes_or_is_refused(self) -> None:
        self._deliver()
        shutil.copytree(self.folder / "state", self.folder / "restored")
        for _ in range(2):  # A single run that reads these changes again will cut them into other batches.
            self._source.change()
            self._deliver()
        before = self._found()
        self._source.change()
        refusal = ["destination.ahead"] if self.exactly_once else []
        if self._start("--until-end", state="restored").expect("ok", *refusal) != "ok":
            assert self._found() == before, "the run that was refused changed the destination"
            self._start("--until-end").expect("ok")
        self._check("after a run from a restored state folder")

    def test_a_restored_destination_is_refused(self) -> None:
        self._deliver()
        before, restore = self._found(), self.back_up()
        self._source.change()
        self._deliver()
        restore()
        self._source.change()
        self._start("--until-end").expect("destination.behind")
        assert self._found() == before, "the run that was refused changed the destination"

    def test_another_stream_is_refused(self) -> None:
        self._deliver()
        self._start("--until-end", state="other").expect("destination.foreign")
        self._source.change()
        self._deliver("after another stream was refused")

    def test_a_second_writer_loses_and_repeats_nothing(self) -> None:
        self._deliver()
        shutil.copytree(self.folder / "state", self.folder / "copy")
        first = self._start()
        first.wait_for(lambda: first.status().get("state") == "RUNNING", "the first writer to start")
        second = self._start(state="copy")
        second.wait_for(lambda: second.status().get("state") == "RUNNING" or not second.is_running, "the second")
        self._source.change()
        winner = first
        if self.exactly_once or not second.is_running:
            first.wait_for(lambda: not (first.is_running and second.is_running), "one of the two writers to be fenced")
            winner, loser = (first, second) if first.is_running else (second, first)
            loser.expect(*self._second_writer_codes)
        self._change_and_wait(winner)
        winner.stop()
        self._check("after two runs wrote to it")

    def _interrupt(self, failure: Callable[[], AbstractContextManager[object]]) -> None:
        self._deliver()
        self._change_and_wait(cluster := self._start())
        with failure():
            self._source.change()
            cluster.wait_for(
                lambda: any(cursor.get("unavailable") for cursor in cluster.status().get("cursors", ())),
                "status to show the destination as unavailable",
            )
        self._change_and_wait(cluster)
        cluster.stop()
        self._check("after it came back")

    def test_delivery_resumes_after_an_outage(self) -> None:
        self._interrupt(self.outage)

    def test_a_silent_connection_counts_as_an_outage(self) -> None:
        self._interrupt(self.silence)


class MessageDestinationSuite(DestinationSuite):
    """The conformance suite for a destination that receives events, such as a subclass of `tailrace.Sink`."""

    def events(self) -> _Rows:
        """Return the row events that the destination holds, in order, as dicts with `op`, `before` and `after`."""
        raise NotImplementedError("implement events()")

    def _found(self) -> object:
        images = [(event["op"], event.get("after") or event["before"]) for event in self.events()]
        changes = [(op, row["id"], row["status"]) for op, row in images]
        return changes if self.exactly_once else list(dict.fromkeys(changes))

    def _expected(self) -> object:
        return self._source.changes


class TableDestinationSuite(DestinationSuite):
    """The conformance suite for a destination that keeps tables equal to the source's."""

    exactly_once = True
    keyless_tables = True
    """The destination accepts tables without a primary key. In one of those, a repeated insert shows as a row."""

    def rows(self, table: str) -> _Rows | None:
        """Return the rows that it holds for this table of `self.database`, as dicts. Return None if it is missing."""
        raise NotImplementedError("implement rows()")

    def _names(self) -> list[str]:
        return ["orders", "products", "articles", "items", "parts", "notes", *["audit"] * self.keyless_tables]

    def _found(self) -> object:
        return {name: _sorted(self.rows(name) or ()) for name in self._names()}

    def _expected(self) -> object:
        present = {name for row in self._source.sql("SHOW TABLES") for name in row.values()}
        select = self._source.sql
        return {name: _sorted(select(f"SELECT * FROM {name}") if name in present else ()) for name in self._names()}

    def test_tables_follow_schema_changes(self) -> None:
        self._deliver()
        for statements in (
            ("CREATE TABLE products (id INT PRIMARY KEY, name TEXT)", "INSERT INTO products VALUES (1, 'a'), (2, 'b')"),
            ("UPDATE products SET id = 3 WHERE id = 2", "ALTER TABLE products ADD stock INT"),
            ("UPDATE products SET stock = 5 WHERE id = 3", "ALTER TABLE products CHANGE name title TEXT"),
            ("ALTER TABLE products DROP stock", "ALTER TABLE orders ADD priority INT NOT NULL DEFAULT 7"),
            ("RENAME TABLE products TO articles", "TRUNCATE orders", "INSERT INTO orders VALUES (1, 'new', 1)"),
            ("DROP TABLE articles",),
        ):
            self._source.sql(*statements)
            self._deliver(f"after {'; '.join(statements)}")
        assert self.rows("articles") is None, "a table that the source dropped is still there"

    def test_changes_find_their_rows_without_a_key_or_a_whole_image(self) -> None:
        self._source.sql("INSERT INTO audit VALUES (1, NULL), (1, NULL), (1, NULL), (1, NULL), (1, 'other')")
        self._deliver()
        some = "WHERE status IS NULL LIMIT"
        self._source.sql(f"DELETE FROM audit {some} 2", f"UPDATE audit SET id = 2 {some} 1")
        self._deliver("after changes to some of several equal rows")
        self._source.sql("SET binlog_row_image = MINIMAL", "UPDATE orders SET id = 9 WHERE id = 1")
        self._source.sql("UPDATE orders SET status = 'paid' WHERE id = 2")
        if self._start("--until-end").expect("ok", "table.partial_update") == "ok":
            self._check("after updates with partial row images")

    def test_tables_follow_foreign_key_cascades(self) -> None:
        """A writer with `applies_cascades` applies these itself. For any other, Tailrace repairs the tables."""
        refers = "FOREIGN KEY ({}) REFERENCES {} ON UPDATE CASCADE ON DELETE {}".format
        self._source.sql(
            "CREATE TABLE items (order_id INT, line INT, PRIMARY KEY (order_id, line),"
            f" {refers('order_id', 'orders (id)', 'CASCADE')})",
            "CREATE TABLE parts (id INT PRIMARY KEY, order_id INT, line INT,"
            f" {refers('order_id, line', 'items (order_id, line)', 'CASCADE')})",
            f"CREATE TABLE notes (id INT PRIMARY KEY, part INT, {refers('part', 'parts (id)', 'SET NULL')})",
            "INSERT INTO items VALUES (1, 1), (1, 2), (2, 1), (2, 2)",
            "INSERT INTO parts VALUES (1, 1, 1), (2, 1, 1), (3, 1, 2), (4, 2, 1), (5, 2, 2), (6, 1, NULL)",
            "INSERT INTO notes VALUES (1, 1), (2, 3), (3, 4), (4, 5), (5, 6), (6, NULL)",
        )
        self._deliver()
        self._source.sql("UPDATE orders SET id = 7 WHERE id = 2", "INSERT INTO parts VALUES (7, 1, 2)")
        self._source.sql("DELETE FROM orders WHERE id = 1", "DELETE FROM items WHERE line = 2")
        self._start("--until-end", kill_at="before ack").expect("killed")
        self._deliver("after cascading updates and deletes")


def _sorted(rows: _Rows) -> list[list[tuple[str, Any]]]:
    """Columns that a destination adds for itself start with an underscore, and are left out."""
    return sorted((sorted(item for item in row.items() if not item[0].startswith("_")) for row in rows), key=repr)
