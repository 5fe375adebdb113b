"""Maxwell's settings are a config.properties."""

import re
from collections.abc import Iterator
from urllib.parse import quote

from tailrace.migrate import kafka
from tailrace.migrate.migration import HANDLER, NOT_NEEDED, SERVER_ID, Migration, address, query
from tailrace.migrate.patterns import ALL_TABLES, ANY, MATCHES_MORE, RegexGlobs, TablePattern, set_tables

IDENTIFYING_KEY = re.compile(r"producer|(replication_)?(host|user)|kafka_topic|schema_database")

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
    r"log_level|client_id|gtid_mode|schema_.*|bootstrapper|master_recovery|kafka_version|daemon": NOT_NEEDED,
    "host|port|user|password": "not needed: that server only keeps Maxwell's own tables",
}


def convert(old: Migration) -> None:
    """Convert Maxwell's settings into `old.settings`."""
    server = "replication_" if "replication_host" in old.given else ""
    host = old.require(f"{server}host") if f"{server}host" in old.given else "localhost"
    hosts = [address(host, old.take(f"{server}port") or "3306")]
    mode = old.take(f"{server}ssl", "ssl").upper()
    if mode == "VERIFY_CA":
        old.warnings.append("VERIFY_CA needs ssl-ca=FILE in `source`. Until then it is the stricter VERIFY_IDENTITY.")
        mode = "VERIFY_IDENTITY"
    old.set_source(old.require(f"{server}user"), old.take(f"{server}password", verbatim=True), hosts, mode)
    _tables(old)
    old.settings["snapshot"] = "never"
    old.set_format("maxwell", {"producer_partition_by": "database"})
    if to := _producer(old):
        old.settings["to"] = [to]
    old.take_if_equal({"ignore_producer_error": "false", "encrypt": "none"})
    old.explain(kafka.REASONS | _REASONS)


def _producer(old: Migration) -> str | None:
    match old.take("producer").lower() or "stdout":
        case "stdout":
            return "-"
        case "file":
            old.warnings.append("Tailrace does not append to Maxwell's file. Move it away before the first run.")
            return "file:" + quote(old.require("output_file"))
        case "kafka":
            old.warnings.append("Keys may move to other partitions. Let consumers catch up before the cutover.")
            topic = _template(old, "kafka_topic")
            name = old.take("client_id") or "maxwell"
            return kafka.kafka_url(old, old.require("kafka.bootstrap.servers"), ["kafka."], name, topic)
        case "redis" if old.take("redis_type").lower() == "xadd":
            login = f":{quote(password, safe='')}@" if (password := old.take("redis_auth", verbatim=True)) else ""
            host = address(old.take("redis_host") or "localhost", old.take("redis_port") or "6379")
            stream = _template(old, "redis_key", "redis_stream_key")
            options = query({"stream": stream, "field": old.take("redis_stream_json_key") or "message"})
            return f"redis://{login}{host}/{old.take('redis_database') or 0}{options}"
    for key in ("producer", "redis_type"):
        old.skip(key, "only stdout, file, kafka and redis with xadd are migrated; set `to` (docs/destinations.md)")
    return None


def _template(old: Migration, *keys: str) -> str:
    """Convert a name template. An unsupported field stays in it, so that a run fails instead of misrouting events."""
    template = old.take(*keys).replace("%{database}", "{db}").replace("%{table}", "{table}")
    if "%{" in template:
        for key in keys:
            old.skip(key, "a name can hold only the database and the table; correct it in `to` before the first run")
    return template


def _tables(old: Migration) -> None:
    """Convert the filters. In Maxwell the last matching rule wins, but in Tailrace an exclusion always does."""
    included = [
        TablePattern(db, name)
        for db in _listed(old, "include_dbs") or [ANY]
        for name in _listed(old, "include_tables") or [ANY]
    ]
    blacklisted = [TablePattern(old.take("schema_database") or "maxwell", ANY)]
    for kind in ("exclude", "blacklist"):
        blacklisted += [TablePattern(db, ANY) for db in _listed(old, f"{kind}_dbs")]
        blacklisted += [TablePattern(ANY, name) for name in _listed(old, f"{kind}_tables")]
    excluded: list[TablePattern] = []
    for kind, tables in _rules(old):
        if kind == "blacklist":
            blacklisted += tables
        elif kind == "include":
            included += tables
            if undone := [each for each in excluded if any(map(each.may_overlap, tables))]:
                excluded = [each for each in excluded if each not in undone]
                old.skip("filter", MATCHES_MORE)
        elif ALL_TABLES in tables:
            included, excluded = [], []
        else:
            excluded += tables
    set_tables(old, included, (*excluded, *blacklisted))


def _rules(old: Migration) -> Iterator[tuple[str, list[TablePattern]]]:
    text, at = old.take("filter"), 0
    while rule := _RULE.match(text, at):
        at, kind = rule.end(), rule[1].lower()
        (dbs, exact_dbs), (names, exact_names) = _globs(rule[2]), _globs(rule[3])
        if not (is_exact := exact_dbs and exact_names and not rule[4]):
            old.skip("filter", f"rules on values need a handler, and {MATCHES_MORE}" if rule[4] else MATCHES_MORE)
        if is_exact or kind == "include":
            yield kind, [TablePattern(db, name) for db in dbs for name in names]
    if text[at:].strip():
        old.skip("filter", MATCHES_MORE)
        yield "include", [ALL_TABLES]


def _listed(old: Migration, key: str) -> list[str]:
    found = [_globs(name.strip()) for name in old.take(key).split(",") if name.strip()]
    if not all(is_exact for _, is_exact in found):
        old.skip(key, MATCHES_MORE)
    return [glob for globs, is_exact in found if is_exact or key.startswith("include") for glob in globs]


def _globs(name: str) -> tuple[list[str], bool]:
    """Return a name's globs, and whether they are exact. A /regular expression/ may match any part of a name."""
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
    expression = RegexGlobs("|".join(whole))
    return [glob for glob in expression.globs if glob], expression.is_exact
