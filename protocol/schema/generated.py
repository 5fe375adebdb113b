"""This module finds the inputs of generated columns, which are the columns that their expressions read."""

from collections.abc import Sequence

from tailrace.protocol.schema.context import UnsupportedDdlError
from tailrace.protocol.schema.dialect import lower
from tailrace.protocol.schema.table import Column
from tailrace.protocol.schema.tokens import Tokens


def read_names(tokens: Tokens) -> tuple[str, ...]:
    """Consume an expression in parentheses, and return each word in it that may be a column's name."""
    tokens.expect("(")
    names, depth, previous = [], 1, ""
    while depth:
        token = tokens.peek()
        if token.kind in ("word", "name") and tokens.peek(1).word != "(" and previous not in ("AS", "COLLATE", "USING"):
            try:
                names.append(tokens.name())
            except UnsupportedDdlError:  # It is too long for a name, or is not text.
                if tokens.peek() == token:
                    tokens.take()
        else:
            tokens.take()
        previous = token.word
        depth += (previous == "(") - (previous == ")")
    return tuple(names)


def with_resolved_inputs(columns: Sequence[Column]) -> tuple[Column, ...]:
    """Keep only the inputs that are other columns of the table. They are spelled as those are, and sorted."""
    spelled = {lower(column.name): column.name for column in columns}

    def resolved(column: Column) -> Column:
        names = {spelled[name] for name in map(lower, column.inputs or ()) if name in spelled}
        return column._replace(inputs=tuple(sorted(names - {column.name})))

    return tuple(resolved(column) if column.inputs else column for column in columns)


def with_indirect_inputs(columns: Sequence[Column]) -> tuple[Column, ...]:
    """Add to each column's inputs those that it reads through other generated columns."""
    direct = {column.name: column.inputs for column in columns if column.inputs}

    def closed(column: Column) -> Column:
        found: set[str] = set()
        waiting = set(direct[column.name])
        while waiting:
            found.add(name := waiting.pop())
            waiting.update(each for each in direct.get(name, ()) if each not in found)
        return column._replace(inputs=tuple(sorted(found)))

    return tuple(closed(column) if column.inputs else column for column in columns)
