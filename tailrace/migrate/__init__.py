"""This package converts another tool's settings to Tailrace's. No message repeats a value, which may be a secret."""

from collections.abc import Sequence

from tailrace.migrate import canal, debezium, maxwell
from tailrace.migrate.migration import Migration
from tailrace.migrate.reading import settings_in
from tailrace.protocol.errors import UsageError

_TOOLS = {"Debezium": debezium, "Canal": canal, "Maxwell": maxwell}


def migration_of(paths: Sequence[str]) -> Migration:
    """Detect the tool that these files configure, and convert them. If two files set a key, the first one wins."""
    given: dict[str, str] = {}
    for path in paths:
        given |= {key: value for key, value in settings_in(path).items() if key not in given}
    for name, tool in _TOOLS.items():
        if any(map(tool.IDENTIFYING_KEY.fullmatch, given)):
            migration = Migration(name, paths[0], given)
            tool.convert(migration)
            return migration
    raise UsageError(
        f"{paths[0]} holds no settings of Debezium, Canal or Maxwell.",
        code="migrate.unknown_tool",
        hint="Give a connector's JSON or properties, an instance.properties, or a config.properties.",
    )
