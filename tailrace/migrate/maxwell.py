"""Maxwell's settings are a config.properties."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tailrace.migrate import kafka
from tailrace.migrate.migration import METRICS, NOT_NEEDED, SERVER_ID, Migration, address
from tailrace.migrate.patterns import ALL_TABLES, ANY, RegexGlobs, TablePattern, all_but, as_part, is_usable, set_tables
from tailrace.migrate.placeholders import escaped, query
from tailrace.protocol.formats import FORMAT_OPTIONS

IDENTIFYING_KEY = re.compile(r"producer|(replication_)?(host|user)|kafka_topic|schema_database")

_NAME = r"""/(?>\\.|[^/\\])*+/|`[^`]*`|'[^']*'|"[^"]*"|\*|\w+"""
_RULE = re.compile(
    rf"\s*(include|exclude|blacklist)\s*:\s*({_NAME})\s*\.\s*({_NAME})(\s*\.\s*\w+\s*=\s*(?:{_NAME}))?\s*,?", re.I
)
_BY_VALUE = "it filters rows by their values; use the handler keep-rows or drop-rows (docs/built-in-handlers.md)"
_UNSUPPORTED_OUTPUT = ("output_row_query", "output_schema_id")
_REASONS = {
    "replica_server_id": SERVER_ID,
    "metrics_.*|http_.*": METRICS,
    "(replication_)?jdbc_options": "Tailrace does not use JDBC; `source` takes the TLS options (docs/source.md)",
    "output_(row_query|schema_id|naming_strategy)": "MESSAGES WILL DIFFER: the maxwell format lacks this option",
    "ignore_producer_error|dead_letter_topic": (
        "no change is skipped; dead-letters=FILE in `to` takes those that are too large"
    ),
    "replay": "`tailrace replay` delivers changes again (docs/replay.md)",
    "ha|jgroups_config|raft_member_id|zookeeper_.*": (
        "runs that share a state database take over from each other (docs/standby.md)"
    ),
    "env_config.*": "MIGRATE DOES NOT READ THE ENVIRONMENT; copy its settings, above all any filter, into the file",
    "binlog_.*|buffer_memory_usage|max_schemas|recapture_schema|ignore_missing_schema|secret_key": NOT_NEEDED,
    "producer_ack_timeout|replication_reconnection_retries": NOT_NEEDED,
    "ddl_kafka_topic": "TOPICS WILL DIFFER: DDL goes to the topic of the rows",
    "(kafka|producer)_partition_.*": (
        "PARTITIONS WILL DIFFER; only the default hash of the database, table or key is kept"
    ),
    "init_position": "it is not FILE:POSITION; give the position to --from",
    r"log_level|client_id|gtid_mode|schema_.*|bootstrapper|master_recovery|kafka_version|daemon": NOT_NEEDED,
    "host|port|user|password": "not needed: that server only keeps Maxwell's own tables",
}


def convert(old: Migration) -> None:
    """Convert Maxwell's settings into `old.settings`."""
    server = "replication_" if "replication_host" in old.given else ""
    host = old.require(f"{server}host") if f"{server}host" in old.given else "localhost"
    hosts = [address(host, old.carry(f"{server}port") or "3306")]
    mode = old.take(f"{server}ssl", "ssl").upper()
    if mode == "VERIFY_CA":
        old.warnings.append("VERIFY_CA needs ssl-ca=FILE in `source`. Until then it is the stricter VERIFY_IDENTITY.")
        mode = "VERIFY_IDENTITY"
    old.set_source(old.require(f"{server}user"), old.carry(f"{server}password", verbatim=True), hosts, mode)
    _tables(old)
    old.settings["snapshot"] = "never"
    if found := re.fullmatch(r"([\w.-]+:[0-9]+)(:[0-9]+)?", old.given.get("init_position", "").strip()):
        old.take("init_position")
        old.settings["from"] = found[1]
    _format(old)
    if to := _producer(old):
        old.settings["to"] = [to]
    old.take_if_equal({"ignore_producer_error": "false"} | dict.fromkeys(_UNSUPPORTED_OUTPUT, "false"))
    if old.take("encrypt").lower() not in ("", "none"):
        old.refuse("encrypt", "Tailrace does not encrypt messages; hide the columns with a built-in handler")
    old.refuse("javascript", "a script may hide values; write a handler that does its work (docs/handlers.md)")
    old.refuse("include_column_values", _BY_VALUE)
    old.explain(kafka.REASONS | _REASONS)


def _format(old: Migration) -> None:
    options = {"producer_partition_by": "database"}
    key = "producer_partition_by" if "producer_partition_by" in old.given else "kafka_partition_by"
    keys = {each: each for each in FORMAT_OPTIONS["maxwell"] if each != "partition_hash"}
    if old.given.get(key, "database").strip() in ("database", "table", "primary_key"):
        keys["producer_partition_by"] = key
        is_default = old.given.get("kafka_partition_hash", "default").strip() == "default"
        if is_default and old.given.get("producer", "").strip().lower() == "kafka":
            old.take("kafka_partition_hash")
            options["partition_hash"] = "maxwell"
    else:
        del keys["producer_partition_by"]
    old.set_format("maxwell", options, keys)
    if "exclude_columns" in old.unmigrated():
        old.refuse("exclude_columns", "it has a regular expression that Tailrace cannot use; simplify it")


def _producer(old: Migration) -> str | None:
    match old.take("producer").lower() or "stdout":
        case "stdout":
            return "-"
        case "file":
            old.warnings.append("Tailrace does not append to Maxwell's file. Move it away before the first run.")
            return "file:" + escaped(old.require("output_file"), "/")
        case "kafka":
            topic = _template(old, "kafka_topic")
            name = old.take("client_id") or "maxwell"
            return kafka.kafka_url(old, old.require("kafka.bootstrap.servers"), ["kafka."], name, {"topic": topic})
        case "redis" if old.take("redis_type").lower() == "xadd":
            login = f":{escaped(password)}@" if (password := old.carry("redis_auth", verbatim=True)) else ""
            host = address(old.carry("redis_host") or "localhost", old.carry("redis_port") or "6379")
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


class _Rule(NamedTuple):
    """A rule of the filter, with the tables that it matches both as wildcards and as a regular expression."""

    kind: str
    tables: list[TablePattern]
    is_exact: bool
    """The wildcards match no other tables."""
    regex: str


def _rule(kind: str, dbs: list[str], names: list[str]) -> _Rule:
    of_dbs, of_names = [_globs(each) for each in dbs], [_globs(each) for each in names]
    tables = [TablePattern(db, name) for left, _ in of_dbs for db in left for right, _ in of_names for name in right]
    db = "|".join(_regex(each, "^", r"(?=\.)") for each in dbs)
    name = "|".join(_regex(each, r"(?<=\.)", "$") for each in names)
    return _Rule(kind, tables, all(is_exact for _, is_exact in of_dbs + of_names), rf"(?-i:(?:{db})\.(?:{name}))")


def _tables(old: Migration) -> None:
    """Convert the filters. In Maxwell the last matching rule wins, but in Tailrace an exclusion always does."""
    included = [_rule("include", ["*"], ["*"])]
    excluded: list[_Rule] = []
    exceptions: dict[str, list[str]] = {}
    for rule in (*_older_rules(old), *_rules(old)):
        if rule.kind == "include":
            included.append(rule)
            for each in excluded:
                if each.kind == "exclude" and any(a.may_overlap(b) for a in each.tables for b in rule.tables):
                    exceptions.setdefault(each.regex, []).append(rule.regex)
        elif rule.kind == "exclude" and rule.is_exact and ALL_TABLES in rule.tables:
            included, excluded = [], [each for each in excluded if each.kind == "blacklist"]
        else:
            excluded.append(rule)
            exceptions.pop(rule.regex, None)
    patterns, regexes = [], []
    for rule in excluded:
        if rule.regex in exceptions and rule.kind == "exclude":
            regexes.append(f"(?!(?:{'|'.join(exceptions[rule.regex])})$){rule.regex}")
        elif rule.is_exact:
            patterns += rule.tables
        else:
            regexes.append(rule.regex)
    if not all(rule.is_exact for rule in included):
        regexes.append(all_but("|".join(rule.regex for rule in included)))
    patterns.append(TablePattern(old.take("schema_database") or "maxwell", ANY))
    keys = [key for key in old.given if re.fullmatch(r"filter|(include|exclude|blacklist)_(dbs|tables)", key)]
    usable = [each for each in regexes if is_usable(old, each, *keys)]
    set_tables(old, [table for rule in included for table in rule.tables], patterns, usable)


def _older_rules(old: Migration) -> Iterator[_Rule]:
    def listed(key: str) -> list[str]:
        return [name.strip() for name in old.take(key).split(",") if name.strip()]

    dbs, names = listed("include_dbs"), listed("include_tables")
    if dbs or names:
        yield _rule("exclude", ["*"], ["*"])
        yield _rule("include", dbs or ["*"], names or ["*"])
    for kind in ("exclude", "blacklist"):
        yield from (_rule("blacklist", [db], ["*"]) for db in listed(f"{kind}_dbs"))
        yield from (_rule("blacklist", ["*"], [name]) for name in listed(f"{kind}_tables"))


def _rules(old: Migration) -> Iterator[_Rule]:
    text, at = old.take("filter"), 0
    while rule := _RULE.match(text, at):
        at = rule.end()
        if rule[4]:
            old.refuse("filter", _BY_VALUE)
        yield _rule(rule[1].lower(), [rule[2]], [rule[3]])
    if text[at:].strip():
        old.refuse("filter", f"it cannot be read from character {at + 1} on; correct it")


def _regex(name: str, start: str, end: str) -> str:
    if name.startswith("/"):
        return f".*(?:{as_part(name[1:-1], start, end)}).*"
    return ".*" if name == "*" else re.escape(name.strip("`'\"")) or ".*"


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
