"""Debezium's settings are a connector's, optionally with its Connect worker's, or those of Debezium Server."""

import re

from tailrace.migrate import kafka
from tailrace.migrate.debezium import columns, converters, reasons
from tailrace.migrate.debezium.transforms import TransformChain, is_version_1
from tailrace.migrate.migration import NEEDLESS, Migration, address
from tailrace.migrate.patterns import (
    ANY,
    TablePattern,
    all_but,
    either,
    expressions,
    filters,
    in_databases,
    is_literal,
    set_tables,
)
from tailrace.migrate.placeholders import REFERENCE, query
from tailrace.protocol.errors import UsageError
from tailrace.protocol.formats import FORMAT_OPTIONS

IDENTIFYING_KEY = re.compile(r"(debezium\.source\.)?(connector\.class|database\.hostname)")

_SERVER_KEYS = {
    r"debezium\.source\.": "",
    r"debezium\.(?=transforms|predicates)": "",
    r"debezium\.sink\.kafka\.(?=producer\.)": "",
    r"debezium\.format\.(key|value|header)(?=\.|$)": r"\1.converter",
}
"""Each start of a key of Debezium Server, and what Kafka Connect has in its place."""
_SNAPSHOTS = {"initial": "initial", "initial_only": "only"} | dict.fromkeys(
    ("never", "no_data", "schema_only", "recovery", "schema_only_recovery"), "never"
)
_SSL_MODES = {"disable": "disabled", "trust": "required", "verify-full": "verify_identity"}
_SAME_OPTIONS = re.compile(
    r"\w+(\.unsigned)?\.(handling|precision|name\.adjustment)\.mode|tombstones\.on\.delete|skipped\.operations"
    r"|topic\.(delimiter|transaction|heartbeat\..*)|message\.key\.columns|heartbeat\.interval\.ms|include\..*"
    r"|provide\.transaction\.metadata|extended\.headers\.enabled|\w+\.propagate\.source\.type"
)
"""These options of the format have the name and the meaning of a connector's setting."""
_AS_DEBEZIUM = {
    "topic.naming.strategy": "debezium",
    "include.schema.changes": "true",
    "extended.headers.enabled": "true",
    "snapshot.markers": "true",
    "timestamp.defaults": "true",
}
"""Debezium does by default what these options ask for."""
_OLDER_NAMES = {"heartbeat.topics.prefix": "topic.heartbeat.prefix"}
_NAMING = {"DefaultTopicNamingStrategy": "debezium", "DefaultUnicodeTopicNamingStrategy": "debezium_unicode"}


def convert(old: Migration) -> None:
    """Convert Debezium's settings into `old.settings` and `old.handlers`."""
    is_server = any(key.startswith("debezium.source.") for key in old.given)
    old.has_providers = not is_server
    if is_server:
        old.rename(_as_in_connect)
    if not re.search("mysql|mariadb", connector := old.take("connector.class") or "mysql", re.I):
        message = f"the connector in {old.path} is not for MySQL or MariaDB. Tailrace reads no other database."
        raise UsageError(message, code="migrate.unsupported_connector")
    if not re.fullmatch(f"[0-9]+|{REFERENCE.pattern}", port := old.carry("database.port") or "3306"):
        hint = "Write the number, or a placeholder such as ${env:DB_PORT}."
        raise UsageError(f"database.port in {old.path} is not a number.", code="migrate.invalid_file", hint=hint)
    host = address(old.require("database.hostname"), port)
    old.set_source(old.require("database.user"), old.carry("database.password", verbatim=True), [host], _ssl_mode(old))
    _snapshot(old)
    options = _format_options(old, is_mariadb="mariadb" in connector.lower())
    columns.convert(old, options)
    included, excluded, regexes = _tables(old)
    chain = TransformChain(old, options, included)
    chain.convert()
    columns.keep_keys(old, options, chain.handlers_before_key, is_same=chain.has_same_keys)
    converters.convert(old, options, is_server)
    set_tables(old, included, excluded, regexes, *chain.exclusions)
    old.settings["format"] = "debezium" + query(options, keep_empty=True)
    name = "debezium" if REFERENCE.search(options["topic.prefix"]) else options["topic.prefix"]
    _destination(old, is_server, name, chain)
    reasons.explain(old)


def _as_in_connect(key: str) -> str:
    for start, replacement in _SERVER_KEYS.items():
        if re.match(start, key):
            return re.sub(start, replacement, key, count=1)
    return key


def _ssl_mode(old: Migration) -> str:
    mode = old.take("database.ssl.mode").lower()
    if mode in ("verify_ca", "verify-ca"):
        old.skip("database.ssl.mode", "it needs ssl-ca=FILE in `source`; until then it is the stricter VERIFY_IDENTITY")
        return "verify_identity"
    return _SSL_MODES.get(mode, mode)


def _tables(old: Migration) -> tuple[list[TablePattern], list[TablePattern], list[str]]:
    """Return the arguments of `set_tables`. A table must pass the lists of databases and the lists of tables."""
    named, excluded, regexes = filters(
        expressions(old, "table.include.list", "table.whitelist"),
        expressions(old, "table.exclude.list", "table.blacklist"),
    )
    if without := expressions(old, "database.exclude.list", "database.blacklist"):
        excluded += [TablePattern(glob, ANY) for each in without if each.is_exact for glob in each.globs if glob]
        regexes.append(in_databases(either(each.text for each in without)))
    listed = expressions(old, "database.include.list", "database.whitelist")
    databases = [glob for each in listed for glob in each.globs if glob] or [ANY]
    included, is_exact = [], all(each.is_exact for each in listed)
    for table in named:
        for database in (each for each in databases if table.may_overlap(TablePattern(each, ANY))):
            included.append(TablePattern(database, table.name) if table.db == ANY or is_literal(database) else table)
            is_exact &= ANY in (table.db, database) or is_literal(table.db) or is_literal(database)
    if not is_exact:
        regexes.append(all_but(in_databases(either(each.text for each in listed))))
    return included, excluded, regexes


def _snapshot(old: Migration) -> None:
    mode = old.take("snapshot.mode").lower() or "initial"
    if mode == "configuration_based":
        reads_rows = old.take("snapshot.mode.configuration.based.snapshot.data").lower() == "true"
        streams = old.take("snapshot.mode.configuration.based.start.stream").lower() == "true"
        mode = "never" if not reads_rows else "initial" if streams else "initial_only"
    if mode not in _SNAPSHOTS:
        old.skip("snapshot.mode", "each table is snapshotted once; `tailrace snapshot` repeats that")
    elif _SNAPSHOTS[mode] != "initial":
        old.settings["snapshot"] = _SNAPSHOTS[mode]
    if delay := old.take("snapshot.delay.ms"):
        if old.settings.get("snapshot") != "never" and re.fullmatch(r"[0-9]{1,10}", delay):
            old.settings["snapshot-delay"] = f"{delay}ms"
        else:
            old.skip("snapshot.delay.ms", "no snapshot is taken, or it is not a number")
    old.snapshot_limits += ["snapshot.select.statement.overrides", "snapshot.include.collection.list"]


def _format_options(old: Migration, is_mariadb: bool) -> dict[str, str]:
    """Return the options that the connector's own settings give."""
    options = {"topic.prefix": old.carry("topic.prefix", "database.server.name") or "debezium"}
    options |= _AS_DEBEZIUM
    if is_mariadb:
        options["connector"] = "mariadb"
    if "topic.prefix" in old.given:
        old.skip("database.server.name", f"{NEEDLESS}: topic.prefix replaces it")
    elif is_version_1(old):
        options["schema.name.adjustment.mode"] = "avro"
        del options["extended.headers.enabled"]
        old.warnings.append("These settings are for Debezium 1. Messages get 3.6's form, with more fields in `source`.")
    if old.take("sanitize.field.names").lower() == "true":
        options["field.name.adjustment.mode"] = "avro"
    names = _OLDER_NAMES | {each: each for each in FORMAT_OPTIONS["debezium"] if _SAME_OPTIONS.fullmatch(each)}
    for key, option in names.items():
        if value := old.take(key):
            old.add_options("debezium", options, {option: value}, key)
    if "skipped.operations" not in options:
        old.refuse("skipped.operations", "it is not none, or a list of c, u, d and t; correct it")
    if strategy := old.take("topic.naming.strategy").removeprefix("io.debezium.schema."):
        options["topic.naming.strategy"] = _NAMING.get(strategy, "debezium")
        if strategy not in _NAMING:
            old.skip(
                "topic.naming.strategy", "TOPICS WILL DIFFER until `to` has topic= or route. rules (docs/kafka.md)"
            )
    return options


def _destination(old: Migration, is_server: bool, name: str, chain: TransformChain) -> None:
    prefixes = ["producer.override.", "producer."]
    if is_server and old.take("debezium.sink.type").lower() != "kafka":
        old.skip("debezium.sink.type", "only kafka is migrated; set `to` (docs/destinations.md)")
        brokers = ""
    elif is_server:
        brokers = old.require("producer.bootstrap.servers")
    elif not (brokers := old.carry(*(f"{each}bootstrap.servers" for each in (*prefixes, "")))):
        histories = ("schema.history.internal.", "database.history.")
        if brokers := old.carry(*(f"{each}kafka.bootstrap.servers" for each in histories)):
            prefixes += [f"{each}producer." for each in histories]
            old.explain({rf"(schema\.history\.internal|database\.history)\.{kafka.KEY_STORES}": kafka.EXPORT_STORE})
            old.warnings.append("The brokers in `to` are those of the schema history. Check that events go there too.")
    if brokers:
        old.settings["to"] = [kafka.kafka_url(old, brokers, prefixes, name, chain.routes | _topic_creation(old))]
    else:
        chain.skip_routes("TOPICS WILL DIFFER: routing is part of a kafka:// URL, and no brokers were found")
        if not is_server:
            old.warnings.append(
                "No brokers were found. For Kafka, migrate again with a second file: the worker's properties, or just "
                "the line bootstrap.servers=HOST:PORT."
            )


def _topic_creation(old: Migration) -> dict[str, str]:
    """Kafka Connect ignores a group that is not listed, and every group if the worker does not create topics."""
    if old.take("topic.creation.enable").lower() == "false":
        return {}
    groups = ["default", *filter(None, map(str.strip, old.given.get("topic.creation.groups", "").split(",")))]
    keys = [f"topic.creation.{group}.{key}" for group in groups for key in old.under(f"topic.creation.{group}.")]
    return {key: old.carry(key) for key in ("topic.creation.groups", *keys)}
