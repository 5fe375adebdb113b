"""One writer's hold on a replica: its transactions, its cursor, and DDL that survives a kill."""

import os
import shlex

from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.sinks.base import ResumeState, UnavailableError
from tailrace.actors.sinks.sql.admission import COPY_ALL, Admission
from tailrace.actors.sinks.sql.dialect import SqlDialect, Step
from tailrace.actors.sinks.sql.metadata_tables import MetadataTables, SqlCheckpoint, copy_of
from tailrace.actors.sinks.sql.schema_diff import DestinationTable, Name
from tailrace.actors.sinks.sql.structure import DdlPlan
from tailrace.protocol.errors import TailraceError

_WITH_SNAPSHOT = "run without --from and --snapshot never"


def mark_of(cursor: SqlCheckpoint) -> bytes:
    return b"%d" % (cursor.digest or 0)


class SqlSession:
    """The writer that opened last owns the replica: every commit checks that under the cursor's row lock."""

    cursor: SqlCheckpoint
    """As committed."""

    def __init__(self, target: SqlDialect, name: str, folder: StateFolder, admission: Admission | None = None) -> None:
        self._admission = admission
        self._target = target
        self._name = name
        self._folder = folder
        self._writer = os.urandom(16).hex()
        self._has_claimed = False
        self._in_transaction = False
        self.copies: dict[Name, DestinationTable] = {}

    def probe(self, place: ResumeState) -> None:
        """Raise what `open` would, with nothing written or locked."""
        if self._target.exists():
            self._target.connect(write=False)
            self.books = MetadataTables(self._target)
            self._start(self.books.cursor(), place)
        else:
            self._cursor_for(None, place)
            if self._admission:
                self._admission.check({}, None, place)

    def open(self, place: ResumeState) -> None:
        target = self._target
        target.connect(write=True)
        self.books = books = MetadataTables(target)
        self._in_transaction = False
        target.lock_structure(True)
        if not books.exist():
            self._start(None, place)
            books.create()
        self.begin()
        writer = books.writer()
        found = books.cursor()
        self.cursor = self._start(found, place)
        if self._has_claimed and writer != self._writer:
            raise self._fenced()
        books.claim(self._writer, first=writer is None)
        if found and found.stream != place.stream:
            books.record(dict.fromkeys(books.tables()))
            books.intend(None)
        elif found and found != self.cursor:
            # What it missed may have dropped these. If not, their copies make them anew.
            books.record({name: None for name, copy in books.tables().items() if target.comment_of(copy.name) is None})
        self.copies.clear()
        self.copies.update(books.tables())
        intent = books.intent()
        self.commit(self.cursor)
        self._has_claimed = True
        if intent:
            done, steps, copies, cursor = intent
            work = DdlPlan(
                [Step(sql, makes and tuple(makes), comment) for sql, makes, comment in steps],
                {tuple(source): copy and copy_of(copy) for source, copy in copies},
            )
            self._carry_out(work, SqlCheckpoint.of(cursor), done)
        target.lock_structure(False)

    def _start(self, found: SqlCheckpoint | None, place: ResumeState) -> SqlCheckpoint:
        """Where to go on. Raises, with nothing written, if the replica cannot."""
        cursor = self._cursor_for(found, place)
        if self._admission and place.mark is None:
            self._admission.check(self.books.tables(), found, place)
        return cursor

    def _cursor_for(self, found: SqlCheckpoint | None, place: ResumeState) -> SqlCheckpoint:
        """Given what the replica and the store each say."""
        address = self._target.address
        add = f"tailrace cursors add{self._folder.flag} {shlex.quote(self._name)}"
        if found and found.stream == place.stream:
            at_mark = found.seq == place.seq and not found.records and place.mark is not None
            if found.last > place.end or (at_mark and place.mark != mark_of(found)):
                raise self.diverged()
            if found.seq >= place.seq:
                return found
            if place.mark is not None:
                raise TailraceError(
                    f"{address} has lost changes that were delivered to it, as by a restore.\n"
                    f"To copy every table again, run: {add} && {COPY_ALL}\n"
                    "To give it only the changes from here on, run only the first, and add stale=accept to its URL."
                )
        elif place.mark is not None:
            how = "was taken over by another stream" if found else "is gone, or has lost its cursor"
            raise TailraceError(
                f"{address} {how}, so it is left as it is.\n"
                f"To fill it anew, add takeover=true to its URL, and run: {add} && {COPY_ALL}"
            )
        elif found and found.digest is not None and self._target.settings.takeover != "true":
            raise TailraceError(
                f"{address} is the replica of another stream, so it is left as it is.\n"
                "If an earlier run wrote it, name that run's folder with --state. "
                f"To drop its tables and fill them anew, add takeover=true to its URL, and {_WITH_SNAPSHOT}."
            )
        return SqlCheckpoint(place.stream, place.seq)

    def diverged(self) -> TailraceError:
        return TailraceError(
            f"{self._target.address} has changes that this state folder did not give it: the folder is a copy, or was "
            "restored.\nUse the folder that wrote it last. Or forget this stream, add takeover=true to the URL, and "
            f"{_WITH_SNAPSHOT}. To forget it, run: tailrace reset{self._folder.flag}"
        )

    def _fenced(self) -> TailraceError:
        return TailraceError(
            f"another run has begun to write to {self._target.address}, so this one has stopped. "
            "Give each run a replica of its own."
        )

    def begin(self) -> None:
        if not self._in_transaction:
            self._target.begin()
            self._in_transaction = True

    def commit(self, cursor: SqlCheckpoint) -> None:
        self.begin()
        if self.books.writer() != self._writer:
            raise self._fenced()
        self.books.save(cursor)
        self._target.query("COMMIT")
        self._in_transaction = False
        self.cursor = cursor

    def roll_back(self) -> None:
        if self._in_transaction:
            self._target.query("ROLLBACK")
            self._in_transaction = False

    def perform(self, work: DdlPlan, after: SqlCheckpoint) -> None:
        """In the open transaction if the target can. Otherwise none may be open, and the cursor moves to `after`."""
        if self._target.transactional_ddl or not work.steps:
            self.begin()
            for step in work.steps:
                self._target.query(step.sql)
            self._record(work)
        else:
            self._target.lock_structure(True)
            self._carry_out(work, after, 0)
            self._target.lock_structure(False)

    def _carry_out(self, work: DdlPlan, after: SqlCheckpoint, done: int) -> None:
        """The intent is committed before each step, so after a kill only that one step is in doubt."""
        for at, step in enumerate(work.steps[done:], done):
            self._intend((at, work.steps, list(work.copies.items()), after))
            comment = step.makes and self._target.comment_of(step.makes)
            if comment is None or step.comment not in (None, comment):
                try:
                    self._target.query(step.sql)
                except TailraceError as error:
                    # Nothing is done, so the next run may plan anew, with other settings.
                    if at == 0 and not isinstance(error, UnavailableError):
                        self._intend(None)
                    raise
        self.begin()
        self.books.intend(None)
        self._record(work)
        self.commit(after)

    def _intend(self, intent: object) -> None:
        self.begin()
        self.books.intend(intent)
        self.commit(self.cursor)

    def _record(self, work: DdlPlan) -> None:
        self.books.record(work.copies)
        for source, copy in work.copies.items():
            if copy:
                self.copies[source] = copy
            else:
                self.copies.pop(source, None)
