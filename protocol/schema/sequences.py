"""This module parses MariaDB's sequences. Each is a table of one row, which is logged when its cache is refilled."""

from typing import Any

from tailrace.protocol.schema.actions import Action, AlterTable, TableSource, Touch
from tailrace.protocol.schema.alteration import Alteration
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.create import Options
from tailrace.protocol.schema.definition import Definition
from tailrace.protocol.schema.table import Column
from tailrace.protocol.schema.tokens import Tokens
from tailrace.protocol.schema.types import Type, read_type

# From MariaDB 11.5, `AS type` sets the type of these.
_VALUE_COLUMNS = ("next_not_cached_value", "minimum_value", "maximum_value", "start_value")
_OTHER_COLUMNS = {
    "increment": Type("bigint"),
    "cache_size": Type("bigint", unsigned=True),
    "cycle_option": Type("tinyint", unsigned=True),
    "cycle_count": Type("bigint"),
}


def read_sequence(tokens: Tokens, name: Name) -> TableSource:
    """Parse what follows the name in CREATE SEQUENCE."""
    options, value_type = Options(), Type("bigint")
    while not tokens.at(";"):
        if tokens.accept("AS"):
            value_type = read_type(tokens)
        elif not options.accept(tokens):
            tokens.skip()
    types = dict.fromkeys(_VALUE_COLUMNS, value_type) | _OTHER_COLUMNS
    columns = tuple(Column(each, nullable=False, sequence=True, **_fields(kind)) for each, kind in types.items())
    return lambda charset: Definition(*name, columns, charset=options.charset or charset)


def read_alter_sequence(tokens: Tokens) -> Action:
    """Parse what follows ALTER SEQUENCE."""
    if_exists = tokens.accept("IF", "EXISTS")
    name = tokens.table()
    tokens.skip_to(("AS",))
    if not tokens.accept("AS"):
        return Touch(name)
    adjusted = dict.fromkeys(_VALUE_COLUMNS, _fields(read_type(tokens)))
    return AlterTable(name, name, Alteration(tokens.context.dialect, adjusted=adjusted), if_exists)


def _fields(kind: Type) -> dict[str, Any]:
    return {"type": kind.name, "unsigned": kind.unsigned, "declared": kind.name + " unsigned" * kind.unsigned}
