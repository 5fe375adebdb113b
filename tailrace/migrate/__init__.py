"""This package converts another tool's settings to Tailrace's. No message repeats a value, which may be a secret."""

from collections.abc import Sequence

from tailrace.migrate import canal, debezium, maxwell
from tailrace.migrate.files import settings_in
from tailrace.migrate.migration import Migration
from tailrace.protocol.errors import UsageError

__all__ = ["migration_of", "settings_in"]

_TOOLS = {"Debezium": debezium, "Canal": canal, "Maxwell": maxwell}


def migration_of(paths: Sequence[str]) -> Migration:
    """Detect the tool that these files configure, and convert them. If two files set a key, the first one wins."""
    files = [settings_in(path) for path in paths]
    if len(connectors := [path for path, file in zip(paths, files, strict=True) if "connector.class" in file]) > 1:
        raise UsageError(
            f"{connectors[0]} and {connectors[1]} are two connectors, and a settings file holds only one.",
            code="migrate.not_one_connector",
            hint="Migrate each connector in a folder of its own. The second file is for the worker's properties.",
        )
    for name, tool in _TOOLS.items():
        if any(tool.IDENTIFYING_KEY.fullmatch(key) for file in files for key in file):
            migration = Migration(name, paths[0], files)
            tool.convert(migration)
            return migration
    raise UsageError(
        f"{paths[0]} holds no settings of Debezium, Canal or Maxwell.",
        code="migrate.unknown_tool",
        hint="Give a connector's JSON or properties, an instance.properties, or a config.properties.",
    )
