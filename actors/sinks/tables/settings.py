"""The URL options that every table destination takes."""

import re
from collections.abc import Mapping
from typing import NamedTuple, Self

from tailrace.actors.sinks.base import Capabilities
from tailrace.actors.sinks.options import choice, invalid_option

TABLE_OPTIONS = ("table", "as-text", "takeover", "stale")


class TableSettings(NamedTuple):
    """The values of `TABLE_OPTIONS`, which docs/table-destinations.md describes."""

    table: str = "{table}"
    as_text: tuple[str, ...] = ()
    takeover: bool = False
    accepts_stale: bool = False

    @classmethod
    def parse(cls, options: Mapping[str, str]) -> Self:
        """Read the settings from a URL's options. Other options are ignored."""
        if "{table}" not in (table := check_template("table", options.get("table", "{table}"))):
            raise invalid_option("table", "must contain {table}", "For example, write table={db}_{table}.")
        as_text = tuple(filter(None, options.get("as-text", "").split(",")))
        takeover, stale = choice(options, "takeover", "false", "true"), choice(options, "stale", "halt", "accept")
        return cls(table, as_text, takeover == "true", stale == "accept")

    def capabilities(self) -> Capabilities:
        """Return what the destination's `capabilities_for` must return."""
        return Capabilities(keeps_tables=True, accepts_stale=self.accepts_stale)


def fill_template(template: str, db: str, table: str) -> str:
    """Return the template with a source table's names in place of {db} and {table}."""
    return re.sub(r"\{(db|table)\}", lambda found: db if found[1] == "db" else table, template)


def check_template(option: str, template: str) -> str:
    """Return an option's template, unless it has an unknown placeholder."""
    if re.search("[{}]", fill_template(template, "", "")):
        raise invalid_option(option, "takes only the placeholders {db} and {table}")
    return template
