"""These checks tell which destinations miss a foreign key's cascades, and which cascades cost a repair."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from tailrace.actors.handlers.builtin.snapshot_requirements import HandlerRequirements
from tailrace.actors.readers.stream.missed_cascades import MissedCascades
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.registry import capabilities_of
from tailrace.actors.source import cascades
from tailrace.actors.source.errors import ServerError
from tailrace.actors.source.hints import account_of, configure_variable
from tailrace.actors.source.server import SourceServer
from tailrace.doctor.finding import Finding, sql_line, sql_name
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.cascade_planner import CascadePlanner
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.definition import Definition, ForeignKey
from tailrace.protocol.snapshot.requirements import SnapshotRequirements
from tailrace.protocol.table_filter import TableFilter, quote

_TOPIC = "cascades"
_MAX_LISTED = 20


def examine(server: SourceServer, catalog: Catalog, captured: TableFilter, config: PipelineConfig) -> list[Finding]:
    """Check the foreign keys that cascade into captured tables."""
    found: list[Finding] = []
    tables = [each for name in sorted(catalog.names()) if (each := catalog.definition(*name))]
    own = [table for table in tables if captured.captures(table.db, table.name)]
    if cascades.logs_all_cascades(server):
        own = []
    if own and config.delivers_events:
        found += _missing_events(server, own)
    has_follower = len(config.table_cursors) > sum(capabilities_of(url).ignores_cascades for url in config.to)
    if own and has_follower:
        parents = sorted({key.parent for table in tables for key in table.foreign_keys or () if key.cascades})
        found += _unknown_keys(server, catalog, captured, parents)
        found += _repairs(catalog, captured, config, parents)
    ok = "no foreign key hides changes to rows"
    if any(key.cascades for table in own for key in table.foreign_keys or ()):
        ok = "the table destinations " + (
            "follow every cascade" if has_follower else "ignore cascades, as their URLs say"
        )
    return found or [Finding("ok", _TOPIC, ok)]


def _missing_events(server: SourceServer, tables: Sequence[Definition]) -> Iterator[Finding]:
    for warning in cascades.missing_events_warnings(server, {each[:2]: each.foreign_keys for each in tables}):
        finding = Finding.of("warn", _TOPIC, warning)
        yield finding if finding.hint else finding._replace(hint=_how_to_log(server, tables))


def _how_to_log(server: SourceServer, tables: Sequence[Definition]) -> str:
    if "innodb_native_foreign_keys" in server.variables:
        return configure_variable(server, "To log them", "innodb_native_foreign_keys", "OFF")
    hint = "MySQL 9.6 logs them. For events on this server, make the application change those rows itself, then run:"
    keys = ((table, key) for table in tables for key in table.foreign_keys or () if key.cascades)
    return hint + "".join(sql_line(_restricted(table, key)) for table, key in keys)


def _restricted(table: Definition, key: ForeignKey) -> str:
    """Return a statement that replaces a key's rules by RESTRICT. No server allows it to reuse the name."""
    columns, referenced = (", ".join(map(quote, each)) for each in (key.columns, key.parent_columns))
    return (
        f"ALTER TABLE {sql_name(table[:2])} DROP FOREIGN KEY {quote(key.name)}, "
        f"ADD CONSTRAINT {quote(f'{key.name[:55]}_restrict')} FOREIGN KEY ({columns}) "
        f"REFERENCES {sql_name(key.parent)} ({referenced}) ON DELETE RESTRICT ON UPDATE RESTRICT;"
    )


def _unknown_keys(
    server: SourceServer, catalog: Catalog, captured: TableFilter, parents: Sequence[Name]
) -> Iterator[Finding]:
    missed = MissedCascades(catalog, captured, is_innodb_default=True)
    for name in sorted({*parents, *catalog.with_unknown_foreign_keys()}):
        if missed.is_uncertain(name) and missed.affected_by(name):
            try:
                cascades.shown_keys(server, name)
            except (ServerError, cascades.UnreadableKeysError) as error:
                yield Finding.of("warn", _TOPIC, cascades.unknown_keys_warning(name, error, account_of(server)))


def _repairs(
    catalog: Catalog, captured: TableFilter, config: PipelineConfig, parents: Sequence[Name]
) -> Iterator[Finding]:
    requirements = SnapshotRequirements()
    with suppress(TailraceError):  # The check of the handlers reports that.
        requirements = HandlerRequirements(config.handler)
    has_all_rows = config.snapshot != "never"
    planner = CascadePlanner(catalog, captured.captures, requirements.handling_of, has_all_rows=has_all_rows)
    causes = defaultdict[tuple[Name, Name, str], list[str]](list)
    for parent in parents:
        for op, cause in ("delete", "delete"), ("update", "key update"):
            cascade = planner.plan(parent, op)
            for table, why in cascade.repairs().items() if cascade else ():
                causes[table, parent, why].append(cause)
    lines = [
        f"{cascades.listed([table])}, after a {' or '.join(ops)} in {cascades.listed([parent])}: {why}."
        for (table, parent, why), ops in sorted(causes.items())
    ]
    if len(lines) > _MAX_LISTED:
        lines[_MAX_LISTED:] = [f"There are {len(lines) - _MAX_LISTED} more."]
    if lines:
        message = "table destinations cannot apply some cascades exactly, so these tables are then read again in full:"
        yield Finding("note", _TOPIC, "\n".join([message, *lines]))
