"""The statements by which a replica's tables follow DDL and the definitions that rows come with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tailrace.actors.sinks.sql import schema_diff
from tailrace.actors.sinks.sql.dialect import SqlDialect, Step
from tailrace.actors.sinks.sql.schema_diff import DestinationTable, Name, SchemaDiff
from tailrace.actors.sinks.sql.url import filled
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.effects import BRINGS_ROWS, DROPS_ROWS
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Table


@dataclass
class DdlPlan:
    steps: list[Step] = field(default_factory=list)
    copies: dict[Name, DestinationTable | None] = field(default_factory=dict)
    """What the books must say afterwards, by the source's names."""


def _copy_again(copy: DestinationTable) -> str:
    return f"Then order a new copy of {copy.source} with `tailrace snapshot`, and run again."


class Structure:
    """Only reads the target, which must have every row so far. `copies` is kept current by whoever does the work.

    With `fills`, a snapshot gives each new table the rows that it already has in the source.
    """

    def __init__(
        self,
        target: SqlDialect,
        copies: Mapping[Name, DestinationTable],
        reserved: Sequence[Name],
        recopies: bool,
        fills: bool = False,
    ) -> None:
        self._fills = fills
        self._target = target
        self._copies = copies
        self._reserved = reserved
        self._recopies = recopies

    def for_rows(self, definition: Table) -> DdlPlan:
        target, work = self._target, DdlPlan()
        new = schema_diff.settled(definition, target.settings)
        copy = self._copies.get((new.db, new.name))
        if copy is None:
            self._spare_earlier_rows(new)
            self._create(work, new, None)
        elif self._is_gone(copy):
            raise self._gone(copy)
        elif copy.shape != new:
            # The first rows of an announced table show what the handlers make of it.
            first = copy.shape == copy.announced and target.is_empty(copy)
            if first:
                change = schema_diff.exactly(copy.shape, new)
            else:
                change = schema_diff.for_rows(copy.shape, new, lambda column: target.is_empty(copy, column))
            if change.shape != copy.shape:
                work.steps += self._alter(copy, change, first)
                work.copies[new.db, new.name] = copy._replace(shape=change.shape)
        return work

    def for_ddl(
        self, op: str, db: str | None, table: str | None, sql: str, effects: Sequence[str], packed: bytes | None = None
    ) -> DdlPlan:
        """Takes the fields of a DDL record."""
        work, outcome = DdlPlan(), DdlOutcome.unpack(packed) if packed else DdlOutcome()
        if not sql and not packed:  # the end of a copy
            return work
        if db is None or table is None:
            for source in self._copies:
                if source[0] == db and DROPS_ROWS in effects:
                    self._drop(work, source)
            return work
        source, origin = (db, table), outcome.renamed_from or (db, table)
        if not outcome.exists or origin != source:
            self._drop(work, source)
        if not outcome.exists:
            return work
        new = outcome.definition and schema_diff.settled(
            outcome.definition._replace(db=db, name=table), self._target.settings
        )
        if (copy := self._copies.get(origin)) is None:
            if BRINGS_ROWS in effects:
                self._require_copy(source)
            if new and op != "truncate":
                if sql and outcome.sources is not None and not (effects and self._recopies):
                    self._spare_earlier_rows(new)
                self._create(work, new, new)
            return work
        if self._is_gone(copy):
            if op != "truncate":
                raise self._gone(copy)
            work.copies[source] = None
            self._create(work, new or copy.shape, new or copy.announced)
            return work
        # A table that is made anew has no sources; nor has the announcement of a copy, but that has no statement.
        empty = op == "truncate" or bool(new and sql and outcome.sources is None)
        if not empty and set(effects) - ({BRINGS_ROWS} if origin != source else set()):
            self._require_copy(source)
        shape = copy.shape._replace(db=db, name=table)
        change = schema_diff.after_ddl(copy, new, outcome.sources) if new else schema_diff.exactly(shape, shape)
        # Such rows could not take the new shape, and the stream brings them again.
        empty = empty or (bool(effects) and self._recopies and self._strains(copy.shape, change, effects))
        if empty:
            work.steps += self._target.truncate(copy.name)
        work.steps += self._alter(copy, change, empty or self._target.is_empty(copy))
        name = copy.name
        if origin != source:
            work.copies[origin] = None
            if (name := self._claim(work, source)) != copy.name:
                work.steps += self._target.rename(copy.name, name)
        if (after := DestinationTable(name, change.shape, new or copy.announced)) != copy:
            work.copies[source] = after
        return work

    def _alter(self, copy: DestinationTable, change: SchemaDiff, empty: bool) -> list[Step]:
        target, key = self._target, change.shape.key
        for was, column in () if empty else change.pairs(copy.shape):
            is_respelled = schema_diff.turns_to_text(was, column) and not target.spells_as_events(was)
            if is_respelled and (column.name in key or not key) and not target.is_empty(copy, was):
                raise TailraceError(
                    f"as-text would spell the values that {target.address} has in {copy.source}.{was.name} unlike "
                    "the stream, so changes would not find their rows.\n"
                    f"In the replica, run: DELETE FROM {target.table(copy.name)};\n{_copy_again(copy)}"
                )
        return target.alter(copy, change, empty)

    def _is_gone(self, copy: DestinationTable) -> bool:
        return self._target.comment_of(copy.name) is None

    def _gone(self, copy: DestinationTable) -> TailraceError:
        target = self._target
        statements = " ".join(f"{step.sql};" for step in target.create(copy.name, copy.shape))
        return TailraceError(
            f"{target.address} no longer has {target.table(copy.name)}, the copy of {copy.source}.\n"
            f"In the replica, run: {statements}\n{_copy_again(copy)}"
        )

    def _strains(self, old: Table, change: SchemaDiff, effects: Sequence[str]) -> bool:
        narrows = any(was != new and not schema_diff.widens(was, new) for was, new in change.pairs(old))
        return set(effects) != {BRINGS_ROWS} and (narrows or change.rekeys(old))

    def _require_copy(self, source: Name) -> None:
        if self._recopies or self._target.settings.stale == "accept":
            return
        raise TailraceError(
            f"DDL changed the rows of {'.'.join(source)} with no row events, and binlog files cannot give them again.\n"
            "To go on with the rows that the replica has, add stale=accept to its URL."
        )

    def _spare_earlier_rows(self, shape: Table) -> None:
        """Refuse to take over what looks like a copy of the table, such as a loaded dump, if no snapshot follows."""
        target = self._target
        if self._fills or target.settings.takeover != "true":
            return
        copy = DestinationTable(target.name_for(shape.db, shape.name), shape)
        if any(
            target.same(copy.name, each) for each in (*self._reserved, *(own.name for own in self._copies.values()))
        ):
            return
        shared = set(map(str.lower, target.columns_of(copy.name))) & {each.name.lower() for each in shape.columns}
        if shared and not target.is_empty(copy):
            then = f"\n{_copy_again(copy)}" if self._recopies else ""
            raise TailraceError(
                f"{target.address} has rows in {target.table(copy.name)}. A takeover drops them, and this run would "
                f"not copy the rows of {copy.source} again, so the table is left as it is.\n"
                f"Rename it; or, in the replica, run: {target.drop(copy.name)[0].sql};{then}"
            )

    def _create(self, work: DdlPlan, shape: Table, announced: Table | None) -> None:
        source = (shape.db, shape.name)
        name = self._claim(work, source)
        work.steps += self._target.create(name, shape)
        work.copies[source] = DestinationTable(name, shape, announced)

    def _drop(self, work: DdlPlan, source: Name) -> None:
        if copy := self._copies.get(source):
            work.steps += self._target.drop(copy.name)
            work.copies[source] = None

    def _claim(self, work: DdlPlan, source: Name) -> Name:
        """The name for a table, once nothing else has it."""
        target, shown = self._target, ".".join(source)
        name = target.name_for(*source)
        if any(target.same(name, each) for each in self._reserved):
            raise TailraceError(
                f"{shown} has the name of one of Tailrace's own tables in {target.address}.\n"
                "Leave it out with --tables '!*._tailrace_*', in a new stream."
            )
        ours = [other for other, copy in self._copies.items() if target.same(copy.name, name)]
        if others := [other for other in ours if other not in work.copies]:
            template = "{db}_{table}" if others[0][0] != source[0] else "{table}_2"
            raise TailraceError(
                f"{shown} and {'.'.join(others[0])} would both be {target.table(name)} in {target.address}.\n"
                f"Add table={template} to the replica's URL, which names it {filled(template, *source)}, and run again."
            )
        if not ours and target.comment_of(name) is not None:
            if target.settings.takeover != "true":
                raise TailraceError(
                    f"{target.address} has a table {target.table(name)} that this stream did not create, so it is "
                    f"left as it is.\nMove it away; or, to drop it and put {shown} there, add takeover=true to the URL."
                )
            work.steps += target.drop(name)
        return name
