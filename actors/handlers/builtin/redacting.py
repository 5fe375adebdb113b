"""These handlers hide the values of columns."""

import hmac
import json
import os
import re
from collections.abc import Mapping
from datetime import date, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

from tailrace.actors.handlers.builtin import options
from tailrace.actors.handlers.builtin.base import BuiltinHandler, images, label
from tailrace.actors.handlers.builtin.filters import DropTables
from tailrace.protocol.batch.events import Ddl, Row
from tailrace.protocol.batch.values import JSON_NULL, Geometry
from tailrace.protocol.schema.cascade_planner import TableHandling
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.generated import with_indirect_inputs
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Column, Table

_SIZED = (
    "(?:VAR)?(?:CHAR|BINARY)|(?:TINY|SMALL|MEDIUM|BIG)?INT|DECIMAL|NUMERIC|FLOAT|DOUBLE|BIT|(?:DATE)?TIME|TIMESTAMP"
)
# Events lack the sql_mode that says whether a backslash escapes a quote, so all text after such a quote is removed.
_TOKEN = re.compile(
    rf"""(?P<kept>`[^`]*+`|/\*M?!\d{{0,6}}|(?:{_SIZED})\s*+\(\d{{1,5}}(?:,\s*+\d\d?)?\)|(?:[^\W\d]|\$)[\w$]*+)
    |(?P<comment>/\*.*?(?:\*/|\Z)|(?:--(?=[\x00-\x20\x7f])|\#)[^\n]*+)
    |'(?>[^'\\]|\\[^']|'')*+'|"(?>[^"\\]|\\[^"]|"")*+"|['"].*|\.?\d[\w.]*+""",
    re.I | re.S | re.X,
)
_MIN_KEY_BYTES, _MAX_KEY_BYTES = 16, 4096


class RedactingHandler(BuiltinHandler):
    """This is the base of the handlers that hide columns. They fail rather than expose a value."""

    keeps_key = False
    """Different values stay different, so a hidden column can still identify a row."""
    columns: options.Columns

    def __init__(self, tables: object, columns: object, allow_no_table: object = False, expose: object = None) -> None:
        super().__init__(tables)
        self.columns = columns if isinstance(columns, options.Columns) else options.Columns("columns", columns)
        self.allows_no_table = options.boolean("allow-no-table", allow_no_table)
        self.exposed = frozenset() if expose is None else options.Columns("expose", expose).names

    def hides(self, table: Name, column: str) -> bool:
        return column in self.columns

    def may_replace(self, column: str) -> bool:
        """Return whether a column of this name may stay in some table, with other values."""
        return False

    def column(self, column: Column) -> Column | None:
        """Return what replaces a hidden column, without its default or enum labels, or None to drop it."""
        return None

    def hide(self, image: dict[str, object], name: str) -> None:
        """Hide one value of a row image, in place."""
        del image[name]

    def transform_table(self, table: Table) -> Table:
        self.require(table, self.columns)
        checked = (self._checked(table, column) for column in with_indirect_inputs(table.columns))
        hides = partial(self.hides, table[:2])
        columns = tuple(filter(None, (self.column(each) if hides(each.name) else each for each in checked)))
        if not columns:
            hint = "To drop the whole table, use drop-tables."
            raise self.error("handler.no_columns", f"removes every column of {label(table)}", hint)
        # The rest of a partly hidden key would make different rows look like one.
        is_lost = not self.keeps_key and any(map(hides, table.key))
        return table._replace(columns=columns, key=() if is_lost else table.key)

    def _checked(self, table: Table, column: Column) -> Column:
        """Refuse a column that is computed from a hidden one. One that may be exposed loses its inputs."""
        if column.name.lower() in self.exposed:
            return column._replace(inputs=None)
        hidden = next((name for name in column.inputs or () if self.hides(table[:2], name)), None)
        if hidden is None or self._decides_on(table[:2], column.name) or self._is_decided_later(table[:2], column.name):
            return column
        problem = f"hides the column {hidden!r} of {label(table)}, from which the column {column.name!r} is computed"
        hint = (
            f"To hide that column too, {self._how_to_hide(column.name)}. If its values may be exposed, "
            f'add expose = ["{column.name}"] to the handler. Then run the same command again.'
        )
        raise self.error("handler.generated_column", problem, hint)

    def _how_to_hide(self, column: str) -> str:
        return f'add "{column}?" to the handler\'s columns'

    def _decides_on(self, table: Name, column: str) -> bool:
        return column in self.columns or self.hides(table, column)

    def _is_decided_later(self, table: Name, column: str) -> bool:
        for handler in self.later:
            if handler.applies(*table):
                if isinstance(handler, DropTables):
                    return True
                if isinstance(handler, RedactingHandler) and (
                    handler.hides(table, column) or column.lower() in handler.exposed
                ):
                    return True
            if (name := handler.name_for(*table)) is None:
                break
            table = name
        return False

    def transform_row(self, row: Row) -> Row:
        row.definition, table = self.definition_of(row), (row.db, row.table)
        # An earlier handler may have made one dict both images, or shared it between rows.
        row.before, row.after = (None if image is None else dict(image) for image in (row.before, row.after))
        for image in images(row):
            for name in [name for name in image if self.hides(table, name)]:
                self.hide(image, name)
        return row

    def handling_after(self, handling: TableHandling, table: Table) -> TableHandling:
        hides = partial(self.hides, handling.target or table[:2])
        if handling.shard and hides(handling.shard[0]):
            return handling._replace(why_unknown="a handler hides the shard column of a merged table")
        return handling._replace(changed=handling.changed.union(filter(hides, (c.name for c in table.columns))))

    def check_rename(self, old: Name, new: Name) -> None:
        if self.applies(*old) and not self.applies(*new):
            problem = f"covers {'.'.join(old)!r}, which DDL renames to {'.'.join(new)!r}, where its values are exposed"
            hint = "Add the new name to the handler's tables, with allow-no-table = true if either name is gone."
            raise self.error("handler.table_renamed", problem, hint)

    def transform_ddl(self, ddl: Ddl) -> Ddl:
        if not self.covers(ddl):
            return ddl
        outcome = ddl.outcome or DdlOutcome()
        if table := outcome.definition:
            ddl.outcome = self._outcome(outcome, table._replace(db=ddl.db or "", name=ddl.table or ""))
        if self._may_show_values(ddl):
            ddl.sql = _without_literals(ddl.sql)
        return ddl

    def _may_show_values(self, ddl: Ddl) -> bool:
        text = ddl.sql.lower().replace("``", "`")
        return any(name in text for name in (*self.columns.names, "partition"))

    def _rename_hint(self, old: str, new: str) -> str:
        return f'In its columns, write both names as "{old}?", "{new}?".'

    def check_outcome(self, ddl: Ddl) -> None:
        table = ddl.db or "", ddl.table or ""
        for name, source in sources_in(ddl.outcome).items() if ddl.outcome and self.covers(ddl) else ():
            if source and self.hides(table, source) and not self.hides(table, name):
                problem = f"hides the column {source!r} of {f'{ddl.db}.{ddl.table}'!r}, which DDL renames to {name!r}"
                raise self.error("handler.column_renamed", problem, self._rename_hint(source, name))

    def _outcome(self, outcome: DdlOutcome, table: Table) -> DdlOutcome:
        result, sources = self.transform_table(table), sources_in(outcome)
        kept = outcome.sources and tuple(self._source_of(column, sources) for column in result.columns)
        present = {column.name for column in result.columns}
        indexes = outcome.indexes and tuple(index for index in outcome.indexes if present.issuperset(index))
        return outcome._replace(definition=result, sources=kept, indexes=indexes)

    def _source_of(self, column: Column, sources: Mapping[str, str | None]) -> str | None:
        """Return the name that a column of the result had before the DDL."""
        return sources[column.name]


def sources_in(outcome: DdlOutcome) -> dict[str, str | None]:
    """Return the name that each column had before the DDL."""
    columns = outcome.definition.columns if outcome.definition else ()
    return dict(zip((column.name for column in columns), outcome.sources or (), strict=False))


class DropColumns(RedactingHandler):
    """This handler removes the named columns."""

    name = "drop-columns"


class KeepColumns(RedactingHandler):
    """This handler removes all columns but the named ones."""

    name = "keep-columns"

    def hides(self, table: Name, column: str) -> bool:
        return column not in self.columns

    def _may_show_values(self, ddl: Ddl) -> bool:
        return True

    def _rename_hint(self, old: str, new: str) -> str:
        return f'Remove "{new}" from its columns. If those values may be exposed, add "{old}?" instead.'


class Mask(RedactingHandler):
    """A masked column becomes text, whatever its type was. NULL stays NULL."""

    name = "mask"

    def __init__(
        self,
        tables: object,
        columns: object,
        text: object = "***",
        allow_no_table: object = False,
        expose: object = None,
    ) -> None:
        super().__init__(tables, columns, allow_no_table, expose)
        if not isinstance(text, str) or len(text) > 255:
            raise ValueError("takes text in quotes, of at most 255 characters, for text")
        self._text = text

    def may_replace(self, column: str) -> bool:
        return column in self.columns

    def column(self, column: Column) -> Column:
        return Column(column.name, "varchar", length=255, charset="utf8mb4", declared="varchar(255)")

    def hide(self, image: dict[str, object], name: str) -> None:
        if image[name] is not None:
            image[name] = self._text


def _without_literals(sql: str) -> str:
    """Replace strings and numbers, except the sizes of types, with `'?'`, and remove comments."""
    return _TOKEN.sub(lambda found: found["kept"] or (" " if found["comment"] else "'?'"), sql)


class Hash(RedactingHandler):
    """The hash is HMAC-SHA256 in hex. NULL stays NULL and equal values stay equal, so keys and joins still work."""

    name = "hash"
    keeps_key = True
    external_options = ("key_file", "key_env")

    def __init__(
        self, tables: object, columns: object, *, _key: str, allow_no_table: object = False, expose: object = None
    ) -> None:
        super().__init__(tables, columns, allow_no_table, expose)
        self._key = bytes.fromhex(_key)

    @classmethod
    def resolved(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Read the key once and put it in the config, so that the workers on every machine use the same one."""
        rest = {name: value for name, value in given.items() if name not in cls.external_options}
        if len(given) - len(rest) != 1:
            raise ValueError('takes its key from one of key-file = "FILE" and key-env = "VARIABLE"')
        key = _from_file(given["key_file"]) if "key_file" in given else _from_variable(given["key_env"])
        if not _MIN_KEY_BYTES <= len(key) <= _MAX_KEY_BYTES:
            hint = "Generate one with: openssl rand -hex 32"
            raise ValueError(f"needs a key of {_MIN_KEY_BYTES} to {_MAX_KEY_BYTES} bytes", hint)
        return {**rest, "_key": key.hex()}

    def may_replace(self, column: str) -> bool:
        return column in self.columns

    def column(self, column: Column) -> Column:
        return Column(column.name, "varchar", length=64, charset="utf8mb4", declared="varchar(64)")

    def transform_table(self, table: Table) -> Table:
        result = super().transform_table(table)
        columns = (each._replace(nullable=False) if each.name in table.key else each for each in result.columns)
        return result._replace(columns=tuple(columns))

    def hide(self, image: dict[str, object], name: str) -> None:
        if (value := image[name]) is not None:
            image[name] = hmac.digest(self._key, _canonical_bytes(value), "sha256").hex()


def _from_file(path: object) -> bytes:
    """No error quotes the option, because a user may have put the key itself there."""
    try:
        with open(os.path.expanduser(options.text("key-file", path)), "rb") as file:
            return file.read(_MAX_KEY_BYTES + 3).removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n")
    except OSError as error:
        raise ValueError(f"cannot read its key-file: {error.strerror}") from None


def _from_variable(name: object) -> bytes:
    if not (key := os.environ.get(options.text("key-env", name))):
        raise ValueError("has no key: the variable that key-env names is not set, or is empty")
    return os.fsencode(key).rstrip(b"\r\n")


def _canonical_bytes(value: object) -> bytes:
    """Users keep hashes for years, so these encodings must never change."""
    match value:
        case bytes():
            return value
        case Geometry(srid, wkb):
            return srid.to_bytes(4, "little") + wkb
        case Decimal():
            text = f"{value:f}"
        case date():
            text = value.isoformat()
        case timedelta():
            text = str(value // timedelta(microseconds=1))
        case dict() | list() | bool():
            text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=True, default=str)
        case _:
            text = "null" if value is JSON_NULL else str(value)
    return text.encode(errors="surrogatepass")
