"""Remembers the DDL that no row has followed yet, so that the refusal of a table's new schema can name its cause."""

import json
import re
from contextlib import suppress
from typing import NamedTuple

from tailrace.protocol.batch.format import Batch
from tailrace.protocol.batch.records import DdlRecord, RowsRecord, enumerate_changes, read_payload
from tailrace.protocol.schema.table import Table

_FORMAT = 1
_MAX_STATEMENTS = 20
_MAX_LENGTH = 300
_QUOTED = re.compile(r"""`[^`]*`|/\*(?!M?!).*?\*/|(?:#|--(?=\s))[^\n]*|(['"])(?>\\.|(?!\1).)*+(?:\1|\Z)""", re.S)


class RecentStatement(NamedTuple):
    """One table's DDL. It is stored by field order."""

    db: str
    table: str
    position: str
    sql: str


class RecentDdl(NamedTuple):
    """The latest statements, oldest first."""

    statements: tuple[RecentStatement, ...] = ()

    def pack(self) -> bytes:
        """Return the stored form, which is empty if there is nothing to remember."""
        return json.dumps({"format": _FORMAT, "ddl": self.statements}).encode() if self.statements else b""

    @classmethod
    def unpack(cls, packed: bytes) -> "RecentDdl":
        """Reverse `pack`. Any other format gives no statement, since they only explain an error."""
        with suppress(ValueError, TypeError, KeyError):
            if (fields := json.loads(packed))["format"] == _FORMAT:
                return cls(tuple(RecentStatement(*each) for each in fields["ddl"]))
        return cls()

    def after(self, batch: Batch, *, is_accepted: bool) -> "RecentDdl":
        """Add a batch's statements. If its schemas were accepted, forget each statement that a row has followed."""
        statements = list(self.statements)

        def forget(db: str | None, table: str | None) -> None:
            statements[:] = [each for each in statements if each[:2] != (db, table)]

        if not batch.summary.ddl:
            for name in batch.summary.tables if statements and is_accepted else ():
                forget(*name)
            return RecentDdl(tuple(statements))
        tables, records = read_payload(batch.payload, lambda *_: None)
        names = {number: Table.unpack(packed)[:2] for number, packed in tables.items()}
        for _, record in enumerate_changes(records, 0):
            if isinstance(record, RowsRecord) and is_accepted:
                forget(*names[record.table_number])
            elif isinstance(record, DdlRecord) and record.sql and record.op == "ddl" and record.db and record.table:
                if (outcome := record.outcome) and not outcome.exists:
                    forget(record.db, record.table)
                else:
                    position = f"{record.file}:{record.pos}"
                    statements.append(RecentStatement(record.db, record.table, position, _shown(record.sql)))
        return RecentDdl(tuple(statements[-_MAX_STATEMENTS:]))

    def of(self, db: str, table: str | None) -> list[RecentStatement]:
        """Return one table's statements."""
        return [each for each in self.statements if each[:2] == (db, table)]


def _shown(sql: str) -> str:
    """Leave out comments and quoted text, which may be a password, or the default of a column that a handler hides."""
    bare = _QUOTED.sub(lambda found: "'...'" if found[1] else found[0] if found[0][0] == "`" else " ", sql)
    text = " ".join(bare.split())
    return text if len(text) <= _MAX_LENGTH else f"{text[:_MAX_LENGTH]}..."
