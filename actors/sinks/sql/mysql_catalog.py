"""Reads what a table in a MySQL or MariaDB destination really has, which includes all that its users have added."""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import takewhile
from typing import NamedTuple, Self

from tailrace.actors.sinks.sql.mysql_types import MAX_INDEX_BYTES, MysqlType
from tailrace.protocol.table_filter import quote

NAME = r"`(?>[^`]|``)*+`"
"""The pattern of a quoted name."""

_TOKEN = re.compile(rf"{NAME}|'(?>[^'\\]|\\.|'')*+'|[(),]", re.DOTALL)
_INDEX = re.compile(rf"(?:(PRIMARY|UNIQUE|FULLTEXT|SPATIAL|VECTOR) )?KEY ({NAME})?")
_PART = re.compile(rf"({NAME})(?:\((\d+)\))?(.*)", re.DOTALL)
_UNUSABLE = re.compile("INVISIBLE|IGNORED|USING HASH")
_MAX_PARTS = 16


def _unquote(name: str) -> str:
    return name[1:-1].replace("``", "`")


def _split_list(sql: str) -> tuple[list[str], str]:
    """Return the items of the first list in parentheses, and the text that follows it."""
    items, depth, start = [], 0, 0
    for token in _TOKEN.finditer(sql):
        if depth == 1 and token[0] in ",)":
            items.append(sql[start : token.start()].strip())
        depth += (token[0] == "(") - (token[0] == ")")
        if depth == 1 and token[0] in "(,":
            start = token.end()
        elif not depth and token[0] == ")":
            break
    return items, sql[token.end() :]


class MysqlKeyPart(NamedTuple):
    """A column of an index, or an expression if `column` is empty."""

    column: str
    prefix: int = 0
    rest: str = ""
    """The expression, or the order that follows a column."""

    def __str__(self) -> str:
        return (self.column and quote(self.column)) + f"({self.prefix})" * bool(self.prefix) + self.rest

    @property
    def columns(self) -> list[str]:
        """The names of the columns that it uses."""
        return [self.column] if self.column else [_unquote(n) for n in _TOKEN.findall(self.rest) if n[0] == "`"]

    def renamed(self, names: Mapping[str, str]) -> Self:
        """Return the part with these new names for its columns."""
        if self.column:
            return self._replace(column=names[self.column])
        rest = _TOKEN.sub(lambda token: quote(names[_unquote(token[0])]) if token[0][0] == "`" else token[0], self.rest)
        return self._replace(rest=rest)


class MysqlIndex(NamedTuple):
    """An index. Its text is the SQL that defines it."""

    name: str
    parts: tuple[MysqlKeyPart, ...]
    kind: str = ""
    """PRIMARY, UNIQUE, FULLTEXT, SPATIAL or VECTOR. It is empty for a plain index."""
    options: str = ""

    def __str__(self) -> str:
        name = self.name and quote(self.name)
        return f"{self.kind} KEY {name} ({', '.join(map(str, self.parts))}){self.options}".lstrip()

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns that it uses."""
        return tuple(name for part in self.parts for name in part.columns)

    @property
    def has_expression(self) -> bool:
        """Whether one of its parts is an expression."""
        return not all(part.column for part in self.parts)

    def renamed(self, names: Mapping[str, str]) -> Self:
        """Return the index with new names for its columns, and without the parts that use any other column."""
        parts = tuple(part.renamed(names) for part in self.parts if all(name in names for name in part.columns))
        return self._with_parts(parts, len(parts) < len(self.parts))

    def fitted(self, types: Mapping[str, MysqlType]) -> Self:
        """Return the nearest index that columns of these types can have. It may have no parts."""
        if self.kind in ("FULLTEXT", "SPATIAL", "VECTOR"):
            # The other two need a NOT NULL column, and a changed column is not.
            is_text = {name for name, type in types.items() if type.is_string and type.charset}
            fits = self.kind == "FULLTEXT" and all(name in is_text for name in self.columns if name in types)
            return self if fits else self._replace(parts=())
        parts = list(self._indexable_parts(types))[:_MAX_PARTS]
        sizes = [_bytes_of(part, types[part.column]) if part.column in types else 0 for part in parts]
        if is_too_long := sum(sizes) > MAX_INDEX_BYTES:
            share = MAX_INDEX_BYTES // len(parts)
            for at, part in enumerate(parts):
                if sizes[at] > share:
                    type = types[part.column]
                    longest = 255 // type.character_bytes if type.name.startswith("tiny") else 255
                    parts[at] = part._replace(prefix=min(share // 4, longest))
        return self._with_parts(tuple(parts), is_too_long or len(parts) < len(self.parts))

    def _indexable_parts(self, types: Mapping[str, MysqlType]) -> Iterator[MysqlKeyPart]:
        for part in self.parts:
            if (type := types.get(part.column)) is None:
                yield part
            elif type.is_string:
                yield part if type.is_large_object or part.prefix < type.length else part._replace(prefix=0)
            elif not type.is_large_object:
                yield part._replace(prefix=0)

    def _with_parts(self, parts: tuple[MysqlKeyPart, ...], is_shorter: bool) -> Self:
        """Rows that differed in a unique index may be equal in a shorter one."""
        if is_shorter and self.kind == "UNIQUE":
            return self._replace(parts=parts, kind="", options=self.options.replace(" USING HASH", ""))
        return self._replace(parts=parts)


def _bytes_of(part: MysqlKeyPart, type: MysqlType) -> int:
    return part.prefix * type.character_bytes or type.max_bytes


def index_on(name: str, columns: Collection[str], kind: str = "") -> MysqlIndex:
    """Return an index on these whole columns."""
    return MysqlIndex(name, tuple(map(MysqlKeyPart, columns)), kind)


class MysqlTable(NamedTuple):
    """The parts of a table's definition that a schema change must take into account."""

    columns: tuple[str, ...]
    primary_key: tuple[str, ...]
    indexes: tuple[MysqlIndex, ...]
    """The secondary indexes."""
    constraints: tuple[str, ...]
    """The names of its foreign keys and checks."""
    is_partitioned: bool

    @classmethod
    def parse(cls, sql: str) -> Self:
        """Read the output of SHOW CREATE TABLE."""
        items, options = _split_list(sql)
        columns, indexes, constraints, primary_key = list[str](), [], list[str](), tuple[str, ...]()
        for item in items:
            if found := re.match(f"(CONSTRAINT )?({NAME})", item):
                (constraints if found[1] else columns).append(_unquote(found[2]))
            elif found := _INDEX.match(item):
                parts, rest = _split_list(item)
                index = MysqlIndex(_unquote(found[2] or ""), tuple(map(_parse_part, parts)), found[1] or "", rest)
                if index.kind == "PRIMARY":
                    primary_key = index.columns
                else:
                    indexes.append(index)
        return cls(tuple(columns), primary_key, tuple(indexes), tuple(constraints), "PARTITION BY" in options)

    def has_index(self, name: str) -> bool:
        """Return whether it has a secondary index of this name, in any case."""
        return name.lower() in (index.name.lower() for index in self.indexes)

    def index_for(self, columns: Collection[str]) -> str:
        """Return the name of the usable b-tree that starts with the most of these columns, or an empty text."""
        wanted, best, most = set(map(str.lower, columns)), "", 0
        for index in (index_on("PRIMARY", self.primary_key), *self.indexes):
            count = len(list(takewhile(wanted.__contains__, (part.column.lower() for part in index.parts))))
            if count > most and index.kind in ("", "UNIQUE") and not _UNUSABLE.search(index.options):
                best, most = index.name, count
        return best


def _parse_part(sql: str) -> MysqlKeyPart:
    found = _PART.match(sql)
    return MysqlKeyPart(_unquote(found[1]), int(found[2] or 0), found[3]) if found else MysqlKeyPart("", rest=sql)
