"""The URL options that every table destination takes."""

import re
from collections.abc import Mapping
from typing import NamedTuple, Self

from tailrace.actors.sinks.base import Capabilities
from tailrace.actors.sinks.options import choice, invalid_option
from tailrace.protocol.tables.values import AS_BOOLEAN, AS_TEXT, AS_UUID

TABLE_OPTIONS = ("table", AS_TEXT, AS_BOOLEAN, AS_UUID, "indexes", "cascades", "takeover", "stale")


class TableSettings(NamedTuple):
    """The values of `TABLE_OPTIONS`, which docs/table-destinations.md describes."""

    table: str = "{table}"
    as_text: tuple[str, ...] = ()
    takeover: bool = False
    accepts_stale: bool = False
    as_boolean: tuple[str, ...] = ()
    as_uuid: tuple[str, ...] = ()
    copies_indexes: bool = False
    follows_cascades: bool = True
    zero_dates: str = "halt"
    """Only a destination whose types cannot hold such dates accepts this option."""

    @classmethod
    def parse(cls, options: Mapping[str, str]) -> Self:
        """Read the settings from a URL's options. Other options are ignored."""
        if "{table}" not in (table := check_template("table", options.get("table", "{table}"))):
            raise invalid_option("table", "must contain {table}", "For example, write table={db}_{table}.")
        as_text, as_boolean, as_uuid = (_patterns(options, name) for name in (AS_TEXT, AS_BOOLEAN, AS_UUID))
        takeover, stale = choice(options, "takeover", "false", "true"), choice(options, "stale", "halt", "accept")
        indexes, cascades = choice(options, "indexes", "false", "true"), choice(options, "cascades", "true", "false")
        return cls(
            table,
            as_text,
            takeover == "true",
            stale == "accept",
            as_boolean,
            as_uuid,
            indexes == "true",
            cascades == "true",
            choice(options, "zero-dates", "halt", "null"),
        )

    @property
    def column_options(self) -> dict[str, tuple[str, ...]]:
        """The patterns of each option that changes a column's type. The first option that matches a column applies."""
        options = {AS_TEXT: self.as_text, AS_BOOLEAN: self.as_boolean, AS_UUID: self.as_uuid}
        return {option: patterns for option, patterns in options.items() if patterns}

    def capabilities(self) -> Capabilities:
        """Return what the destination's `capabilities_for` must return."""
        return Capabilities(
            keeps_tables=True, accepts_stale=self.accepts_stale, ignores_cascades=not self.follows_cascades
        )


def _patterns(options: Mapping[str, str], name: str) -> tuple[str, ...]:
    patterns = tuple(filter(None, map(str.strip, options.get(name, "").split(","))))
    if name != AS_TEXT and any(pattern.count(".") < 2 and "*" not in pattern for pattern in patterns):
        raise invalid_option(name, "takes DATABASE.TABLE.COLUMN", f"For example, write {name}=shop.orders.x,*.*.y.")
    return patterns


def fill_template(template: str, db: str, table: str) -> str:
    """Return the template with a source table's names in place of {db} and {table}."""
    return re.sub(r"\{(db|table)\}", lambda found: db if found[1] == "db" else table, template)


def check_template(option: str, template: str) -> str:
    """Return an option's template, unless it has an unknown placeholder."""
    if re.search("[{}]", fill_template(template, "", "")):
        raise invalid_option(option, "takes only the placeholders {db} and {table}")
    return template
