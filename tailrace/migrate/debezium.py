"""Debezium's settings are a connector's, optionally with its Connect worker's, or those of Debezium Server."""

import re

from tailrace.migrate import kafka
from tailrace.migrate.migration import HANDLER, NOT_NEEDED, SERVER_ID, Migration, address
from tailrace.migrate.patterns import ALL_TABLES, ANY, MATCHES_MORE, TablePattern, expressions, is_literal, set_tables
from tailrace.protocol.errors import UsageError
from tailrace.protocol.formats import FORMAT_OPTIONS

_SERVER = "debezium.source."
IDENTIFYING_KEY = re.compile(r"(debezium\.source\.)?(connector\.class|database\.hostname)")

_SNAPSHOTS = {"initial": "initial", "initial_only": "only"} | dict.fromkeys(
    ("never", "no_data", "schema_only", "recovery", "schema_only_recovery"), "never"
)
_SSL_MODES = {"disable": "disabled", "trust": "required", "verify-full": "verify_identity"}
_FIXED_BEHAVIOUR = {
    "tasks.max": "1",
    "time.precision.mode": "adaptive_time_microseconds",
    "binary.handling.mode": "bytes",
    "include.schema.changes": "false",
    "include.query": "false",
    "provide.transaction.metadata": "false",
    "snapshot.locking.mode": "none",
}
_REASONS = {
    r"database\.server\.id": SERVER_ID,
    r"column\.(exclude\.list|include\.list|blacklist|whitelist|mask\..*|truncate\..*)": HANDLER,
    r"(transforms|predicates)(\..*)?": "Connect's transforms do not run; route with topic= in `to`, or write a handler",
    r"include\.schema\.changes|provide\.transaction\.metadata": "Tailrace does not write that topic",
    r"message\.key\.columns": "the key is always the table's own key",
    r".*\.mode|include\.query|(key|value)\.converter.*|debezium\.format\..*": "events keep Debezium's default, in JSON",
    r"database\.ssl\..*store.*": "export the store to PEM, and add ssl-ca, ssl-cert and ssl-key to `source`",
}
_INTERNAL = (
    r"name|(schema\.history|database\.history|offset|heartbeat|signal|status\.storage|config\.storage|rest)\..*"
    r"|snapshot\.(locking\.mode|lock\..*|fetch\.size|max\.threads)|max\.(batch|queue)\..*|poll\.interval\.ms"
    r"|tasks\.max|plugin\.path|group\.id|database\.allowPublicKeyRetrieval"
)


def convert(old: Migration) -> None:
    """Convert Debezium's settings into `old.settings`."""
    is_server = any(key.startswith(_SERVER) for key in old.given)
    old.prefix = prefix = _SERVER if is_server else ""
    if not re.search("mysql|mariadb", old.take("connector.class") or "mysql", re.I):
        message = f"the connector in {old.path} is not for MySQL or MariaDB. Tailrace reads no other database."
        raise UsageError(message, code="migrate.unsupported_connector")
    host = address(old.require("database.hostname"), old.take("database.port") or "3306")
    old.set_source(old.require("database.user"), old.take("database.password", verbatim=True), [host], _ssl_mode(old))
    _tables(old)
    _snapshot(old)
    old.take_if_equal(_FIXED_BEHAVIOUR)
    name = old.take("topic.prefix", "database.server.name") or "debezium"
    old.prefix = ""
    schemas = _schemas(old)
    to = _server_sink(old, name) if is_server else _connect_sink(old, name)
    old.prefix = prefix
    keys = {key: key for key in FORMAT_OPTIONS["debezium"] if key != "schemas"}
    if prefix + "topic.prefix" not in old.given:
        keys["topic.prefix"] = "database.server.name"
    old.set_format("debezium", {"schemas": schemas}, keys)
    if to:
        old.settings["to"] = [to]
    if prefix + "include.schema.changes" not in old.given:
        old.warnings.append("Debezium's topic of schema changes is not written.")
    old.explain(kafka.REASONS | {_INTERNAL: NOT_NEEDED} | _REASONS)


def _ssl_mode(old: Migration) -> str:
    mode = old.take("database.ssl.mode").lower()
    if mode in ("verify_ca", "verify-ca"):
        old.skip("database.ssl.mode", "it needs ssl-ca=FILE in `source`; until then it is the stricter VERIFY_IDENTITY")
        return "verify_identity"
    return _SSL_MODES.get(mode, mode)


def _tables(old: Migration) -> None:
    lists = ("database.include.list", "database.whitelist")
    databases = [glob for each in expressions(old, *lists) for glob in each.globs if glob] or [ANY]
    named = expressions(old, "table.include.list", "table.whitelist")
    included = []
    for table in [table for each in named for table in each.tables()] if named else [ALL_TABLES]:
        for database in (each for each in databases if table.may_overlap(TablePattern(each, ANY))):
            included.append(TablePattern(database, table.name) if table.db == ANY or is_literal(database) else table)
            if ANY not in (table.db, database) and not is_literal(table.db) and not is_literal(database):
                old.skip(lists[0], MATCHES_MORE)
    without = expressions(old, "database.exclude.list", "database.blacklist", excluding=True)
    excluded = [TablePattern(glob, ANY) for each in without for glob in each.globs if glob]
    for each in expressions(old, "table.exclude.list", "table.blacklist", excluding=True):
        excluded += each.tables()
    set_tables(old, included, excluded)


def _snapshot(old: Migration) -> None:
    mode = old.take("snapshot.mode").lower() or "initial"
    if mode not in _SNAPSHOTS:
        old.skip("snapshot.mode", "each table is snapshotted once; tailrace snapshot repeats that")
    elif _SNAPSHOTS[mode] != "initial":
        old.settings["snapshot"] = _SNAPSHOTS[mode]
    if delay := old.take("snapshot.delay.ms"):
        if old.settings.get("snapshot") != "never" and re.fullmatch(r"[0-9]{1,10}", delay):
            old.settings["snapshot-delay"] = f"{delay}ms"
        else:
            old.skip("snapshot.delay.ms", "no snapshot is taken, or it is not a number")


def _schemas(old: Migration) -> str:
    json = "org.apache.kafka.connect.json.jsonconverter"
    old.take_if_equal({f"{side}.converter": json for side in ("key", "value")})
    old.take_if_equal({f"debezium.format.{side}": "json" for side in ("key", "value")})
    keys = ("value.converter.schemas.enable", "debezium.format.value.schemas.enable", "debezium.format.schemas.enable")
    if not (schemas := old.take(*keys).lower()):
        old.warnings.append("Schemas are on, as by default in Debezium. If your worker turns them off, edit `format`.")
    schemas = "false" if schemas == "false" else "true"
    old.take_if_equal({key.replace("value", "key"): schemas for key in keys})
    for key in keys[:2]:
        if old.given.get(key := key.replace("value", "key"), schemas).strip().lower() != schemas:
            old.skip(key, "keys have schemas if values do")
    return schemas


def _connect_sink(old: Migration, name: str) -> str | None:
    prefixes = ["producer.override.", "producer."]
    if not (brokers := old.take(*(f"{each}bootstrap.servers" for each in (*prefixes, "")))):
        histories = ("schema.history.internal.", "database.history.")
        if not (brokers := old.take(*(f"{each}kafka.bootstrap.servers" for each in histories))):
            return None
        prefixes += [f"{each}producer." for each in histories]
        old.warnings.append("The brokers in `to` are those of the schema history. Check that events go there too.")
    return kafka.kafka_url(old, brokers, prefixes, name)


def _server_sink(old: Migration, name: str) -> str | None:
    if old.take("debezium.sink.type") != "kafka":
        old.skip("debezium.sink.type", "only kafka is migrated; set `to` (docs/destinations.md)")
        return None
    prefix = "debezium.sink.kafka.producer."
    return kafka.kafka_url(old, old.require(f"{prefix}bootstrap.servers"), [prefix], name)
