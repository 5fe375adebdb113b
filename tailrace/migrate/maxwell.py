"""A config.properties."""

import re
from collections.abc import Iterator
from urllib.parse import quote

from tailrace.migrate import kafka
from tailrace.migrate.migration import HANDLER, NEEDLESS, SERVER_ID, Migration, address, query
from tailrace.migrate.patterns import ANY, EVERY, WIDER, Expression, TablePattern, capture

SIGN = re.compile(r"producer|(replication_)?(host|user)|kafka_topic|schema_database")

_NAME = r"""/(?>\\.|[^/\\])*+/|`[^`]*`|'[^']*'|"[^"]*"|\*|\w+"""
_RULE = re.compile(
    rf"\s*(include|exclude|blacklist)\s*:\s*({_NAME})\s*\.\s*({_NAME})(\s*\.\s*\w+\s*=\s*(?:{_NAME}))?\s*,?", re.I
)
_REASONS = {
    "replica_server_id": SERVER_ID,
    "javascript|encrypt|secret_key": HANDLER,
    "ddl_kafka_topic": "DDL goes to the topic of the rows",
    "kafka_partition_hash|producer_partition_.*": "Tailrace partitions by database, table or primary_key, with murmur2",
    "init_position": "give the position to --from",
    r"log_level|client_id|gtid_mode|schema_.*|bootstrapper|master_recovery|kafka_version|daemon": NEEDLESS,
    "host|port|user|password": "not needed: that server only keeps Maxwell's own tables",
}


def carry(old: Migration) -> None:
    server = "replication_" if "replication_host" in old.given else ""
    host = old.require(f"{server}host") if f"{server}host" in old.given else "localhost"
    hosts = [address(host, old.take(f"{server}port") or "3306")]
    mode = old.take(f"{server}ssl", "ssl").upper()
    if mode == "VERIFY_CA":
        old.notes.append("VERIFY_CA needs ssl-ca=FILE in `source`. Until then it is the stricter VERIFY_IDENTITY.")
        mode = "VERIFY_IDENTITY"
    old.source(old.require(f"{server}user"), old.take(f"{server}password", exactly=True), hosts, mode)
    _tables(old)
    old.settings["snapshot"] = "never"
    old.format("maxwell", {"producer_partition_by": "database"})
    if to := _producer(old):
        old.settings["to"] = [to]
    old.agree({"ignore_producer_error": "false", "encrypt": "none"})
    old.explain(kafka.REASONS | _REASONS)


def _producer(old: Migration) -> str | None:
    match old.take("producer").lower() or "stdout":
        case "stdout":
            return "-"
        case "file":
            old.notes.append("Tailrace does not add to Maxwell's file. Move that away before the first run.")
            return "file:" + quote(old.require("output_file"))
        case "kafka":
            old.notes.append("Keys may go to other partitions than before. Let consumers catch up before the cutover.")
            topic = _template(old, "kafka_topic")
            name = old.take("client_id") or "maxwell"
            return kafka.kafka_url(old, old.require("kafka.bootstrap.servers"), ["kafka."], name, topic)
        case "redis" if old.take("redis_type").lower() == "xadd":
            login = f":{quote(password, safe='')}@" if (password := old.take("redis_auth", exactly=True)) else ""
            host = address(old.take("redis_host") or "localhost", old.take("redis_port") or "6379")
            stream = _template(old, "redis_key", "redis_stream_key")
            options = query({"stream": stream, "field": old.take("redis_stream_json_key") or "message"})
            return f"redis://{login}{host}/{old.take('redis_database') or 0}{options}"
    for key in ("producer", "redis_type"):
        old.leave(key, "only stdout, file, kafka and redis with xadd are carried over; set `to` (docs/destinations.md)")
    return None


def _template(old: Migration, *keys: str) -> str:
    """A field that Tailrace lacks stays in it, so that a run is refused rather than sent where nobody reads."""
    template = old.take(*keys).replace("%{database}", "{db}").replace("%{table}", "{table}")
    if "%{" in template:
        for key in keys:
            old.leave(key, "a name can hold only the database and the table; correct it in `to` before the first run")
    return template


def _tables(old: Migration) -> None:
    """In Maxwell the last rule that matches counts, but here an exclusion always does."""
    included = [
        TablePattern(db, name)
        for db in _listed(old, "include_dbs") or [ANY]
        for name in _listed(old, "include_tables") or [ANY]
    ]
    barred = [TablePattern(old.take("schema_database") or "maxwell", ANY)]
    for kind in ("exclude", "blacklist"):
        barred += [TablePattern(db, ANY) for db in _listed(old, f"{kind}_dbs")]
        barred += [TablePattern(ANY, name) for name in _listed(old, f"{kind}_tables")]
    excluded: list[TablePattern] = []
    for kind, tables in _rules(old):
        if kind == "blacklist":
            barred += tables
        elif kind == "include":
            included += tables
            if undone := [each for each in excluded if any(map(each.may_meet, tables))]:
                excluded = [each for each in excluded if each not in undone]
                old.leave("filter", WIDER)
        elif EVERY in tables:
            included, excluded = [], []
        else:
            excluded += tables
    capture(old, included, (*excluded, *barred))


def _rules(old: Migration) -> Iterator[tuple[str, list[TablePattern]]]:
    text, at = old.take("filter"), 0
    while rule := _RULE.match(text, at):
        at, kind = rule.end(), rule[1].lower()
        (dbs, exact_dbs), (names, exact_names) = _globs(rule[2]), _globs(rule[3])
        if not (is_exact := exact_dbs and exact_names and not rule[4]):
            old.leave("filter", f"rules on values need a handler, and {WIDER}" if rule[4] else WIDER)
        if is_exact or kind == "include":
            yield kind, [TablePattern(db, name) for db in dbs for name in names]
    if text[at:].strip():
        old.leave("filter", WIDER)
        yield "include", [EVERY]


def _listed(old: Migration, key: str) -> list[str]:
    found = [_globs(name.strip()) for name in old.take(key).split(",") if name.strip()]
    if not all(is_exact for _, is_exact in found):
        old.leave(key, WIDER)
    return [glob for globs, is_exact in found if is_exact or key.startswith("include") for glob in globs]


def _globs(name: str) -> tuple[list[str], bool]:
    """And whether they are exact. Between slashes is an expression that may match any part of a name."""
    if not name.startswith("/"):
        return [ANY if name == "*" else name.strip("`'\"") or ANY], True
    text = name[1:-1]
    if "|" in text and "(" not in text:
        choices = text.split("|")
    elif "|" in re.sub(r"\([^()]*\)", "", text) or re.search(r"[(|]\^|\$[|)]", text):
        return [ANY], False
    else:
        choices = [text]
    whole = (
        ("" if each[:1] == "^" else ".*") + each + ("" if re.search(r"(?<!\\)\$\Z", each) else ".*") for each in choices
    )
    expression = Expression("|".join(whole))
    return [glob for glob in expression.globs if glob], expression.is_exact
