"""Collects both sides of one of the destination's tables, and judges what differs."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tailrace.actors.sinks.tables.writer import ReadableTableWriter
from tailrace.protocol.plural import counted
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.table import Table
from tailrace.protocol.tables.column_options import option_of
from tailrace.protocol.tables.schema_diff import DestinationTable
from tailrace.protocol.tables.values import Row, kind_of
from tailrace.verify.diff_index import DiffIndex, RowDifference
from tailrace.verify.limits import Limits
from tailrace.verify.row_hashes import RowHasher
from tailrace.verify.stored import stored_rows

logger = logging.getLogger(__name__)

_MAX_KEPT_ROWS = 100_000
"""With more differences than this, a table is repaired as a whole."""
_WHOLE_TABLE = "the whole table"


class Difference(NamedTuple):
    """One line of the report: a key, a row or a whole table that differs."""

    kind: str
    """`altered`, `missing`, `extra`, `unstorable` or `unverified`."""
    table: str
    what: str
    count: int = 1  # type: ignore[assignment]


@dataclass
class TableResult:
    """What the comparison found in one of the destination's tables."""

    name: Name
    stored: DestinationTable | None
    limits: Limits = field(default_factory=Limits)
    sources: set[Name] = field(default_factory=set)
    """The source's tables whose rows it should have."""
    rows: int = 0
    """How many rows they gave."""
    has_key: bool = True
    """Whether all of those rows have a key."""
    counts: Counter[str] = field(default_factory=Counter)
    """The number of differences of each kind."""
    differing: list[RowDifference] | None = field(default_factory=list)
    """The altered, missing and extra rows, or None if the table differs as a whole."""
    is_partial: bool = False
    """Some columns or rows could not be compared."""
    is_behind: bool = False
    """The destination lacks the table's latest changes, so it was compared as of its checkpoint."""

    @property
    def label(self) -> str:
        """The table's name, for messages."""
        return ".".join(self.name)


class TableCheck:
    """One attempt to compare one table. `problem` is a difference in the table itself, which ends that attempt."""

    def __init__(self, writer: ReadableTableWriter, result: TableResult, problem: tuple[str, str] | None) -> None:
        self._writer, self.result, self.problem = writer, result, problem
        stored = result.stored
        self.index = DiffIndex(bool(stored and stored.schema.key))
        self.hasher = stored and RowHasher(writer, stored, result.limits.ignored)
        self._other_types: set[str] = set()
        self.has_cascades = False
        """Whether cascades, whose rows the binlog lacks, may be the cause of its differences."""

    def add_source(self, source: Name, definition: Table, rows: Sequence[Row]) -> None:
        """Add rows that the handlers made of those of a source table."""
        self.result.sources.add(source)
        self.result.rows += len(rows)
        self.result.has_key &= bool(definition.key)
        self.problem = self.problem or self._misfit(definition, rows)
        if self.hasher and not self.problem:
            self.index.add(self.hasher.hash_source(definition, rows), in_destination=False)

    def _misfit(self, definition: Table, rows: Sequence[Row]) -> tuple[str, str] | None:
        """Where the rows define the table, it exists from its first row on, and a column from its first value on."""
        if not (stored := self.result.stored):
            return "missing", _WHOLE_TABLE
        if definition.key != stored.schema.key:
            return "altered", "the table has another key"
        columns, lacking = {column.name: column for column in stored.schema.columns}, []
        for at, column in enumerate(definition.columns):
            if column.name in self.result.limits.ignored:
                continue
            if (kept := columns.get(column.name)) is None:
                lacking += [column.name] * any(row[at] is not None for row in rows)
            elif kind_of(kept) != kind_of(column) and not option_of(kept):
                self._other_types.add(column.name)
        return _unmatched(lacking) if lacking else None

    def add_destination(self) -> None:
        """Read the destination's rows."""
        if self.hasher and self.result.stored and not self.problem:
            for rows in stored_rows(self._writer, self.result.stored):
                self.index.add(self.hasher.hash_stored(rows), in_destination=True)

    def has_faults(self) -> bool:
        """Return whether a row differs, and no handler explains that."""
        return any(self._faults(Counter()))

    def judge(self, report: Callable[[Difference], None]) -> TableResult:
        """Report each difference that is a fault, and warn of what could not be compared."""
        result, hasher = self.result, self.hasher
        if hasher and hasher.refusal and self._other_types and not self.problem:
            self.problem = "altered", f"columns whose types differ: {', '.join(sorted(self._other_types))}"
        elif not (result.sources or self.problem or (result.stored and result.stored.revision)) and self.has_faults():
            self.problem = "extra", _WHOLE_TABLE
        if self.problem:
            result.counts[self.problem[0]], result.differing = 1, None
            report(Difference(self.problem[0], result.label, self.problem[1]))
        elif hasher:
            for row in self._faults(expected := Counter[str]()):
                result.counts[row.kind] += row.rows
                report(Difference(row.kind, result.label, hasher.format_key(row.key), row.rows))
                if result.differing is not None and row.kind != "unstorable":
                    result.differing.append(row)
                    result.differing = result.differing if len(result.differing) <= _MAX_KEPT_ROWS else None
            if result.counts.get("unstorable"):
                logger.warning("%s", hasher.refusal)
            self._warn_of_limits(expected)
        return result

    def judge_in_doubt(self, report: Callable[[Difference], None]) -> TableResult:
        """Report in one line what differs. It has no key or value, which a handler that did not run might hide."""
        result, found, expected = self.result, [], Counter[str]()
        if self.problem:
            kind, what = self.problem
            found.append(f"{what} is {kind}" if what == _WHOLE_TABLE else what)
        elif count := sum(row.rows for row in self._faults(expected)):
            found.append(f"differences in {counted(count, 'row')}")
        elif not result.limits.unmatched:
            self._warn_of_limits(expected)
        if result.limits.unmatched and not self.problem:
            found += [_unmatched(result.limits.unmatched)[1], *["the others are equal"] * (not found)]
        if found:
            result.counts["unverified"] = 1
            report(Difference("unverified", result.label, "; ".join(found)))
        return result

    def _faults(self, expected: Counter[str]) -> Iterator[RowDifference]:
        """Yield the differences that no handler explains, and count the others by kind."""
        for row in self.index.differences():
            if row.kind == "shared" or row.kind in self.result.limits.expected:
                expected[row.kind] += row.rows
            else:
                yield row

    def _warn_of_limits(self, expected: Counter[str]) -> None:
        limits, notes = self.result.limits, []
        for reason in dict.fromkeys(limits.ignored.values()):
            columns = ", ".join(name for name, each in limits.ignored.items() if each == reason)
            notes.append(f"these columns are not compared, because {reason}: {columns}")
        for kind, count in sorted(expected.items()):
            if kind == "shared":
                notes.append(f"{counted(count, 'key')} cannot be compared, because several source rows have each")
            else:
                notes.append(f"{counted(count, f'{kind} row')} may be intended, because {limits.expected[kind]}")
        for note in notes:
            logger.warning("%r: %s.", self.result.label, note)
        self.result.is_partial = bool(notes)
        if partly := self.index.partly_compared():
            changing = counted(partly, "changing row")
            logger.warning(
                "%r: the binlog has partial images of %s, compared only in part.", self.result.label, changing
            )

    def close(self) -> None:
        """Delete the temporary file."""
        self.index.close()


def schema_problem(table: Table | None, stored: DestinationTable | None, limits: Limits) -> tuple[str, str] | None:
    """Return the kind and the text of the difference between a table as the handlers define it, and the stored one."""
    if not table or not stored:
        return ("missing" if table else "extra", _WHOLE_TABLE) if table or stored else None
    if unmatched := [name for name in unmatched_columns([table], stored.schema) if name not in limits.unmatched]:
        return _unmatched(unmatched)
    return ("altered", "the table has another key") if table.key != stored.schema.key else None


def unmatched_columns(tables: Sequence[Table], schema: Table) -> list[str]:
    """Return the columns that either none of the tables has, or the schema lacks."""
    offered = {column.name for table in tables for column in table.columns}
    return sorted(offered ^ {column.name for column in schema.columns})


def _unmatched(columns: Sequence[str]) -> tuple[str, str]:
    return "altered", f"columns that only one side has: {', '.join(columns)}"
