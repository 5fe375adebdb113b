"""Canal's settings are an instance.properties, and optionally the server's canal.properties."""

import os
import re
from datetime import UTC, datetime

from tailrace.migrate import kafka
from tailrace.migrate.migration import METRICS, NOT_NEEDED, SERVER_ID, Migration, address
from tailrace.migrate.patterns import ALL_TABLES, TablePattern, expressions, filters, set_tables
from tailrace.migrate.placeholders import escaped, query

IDENTIFYING_KEY = re.compile(r"canal\..*")

_SWITCHED_OFF = r"canal\.instance\.(gtidon|enableDruid|multi\.stream\.on|filter\.(query\..*|trans.*|table\.error))"
_REASONS = {
    r"canal\.instance\.mysql\.slaveId": SERVER_ID,
    r"canal\.instance\.filter\.(query\.d[cm]l|druid\.ddl|table\.error)|canal\.instance\.get\.ddl\.isolation": (
        "not needed: Tailrace sends only rows and DDL, and parses DDL itself"
    ),
    r"canal\.instance\.filter\.transaction\.entry": "TCP clients always get the begin and end of a transaction",
    r"canal\.instance\.master\.(ssl|tls|trust|client).*": (
        "add ssl-mode, and PEM files as ssl-ca and ssl-cert, to `source`"
    ),
    r"canal\.metrics\..*": f"{METRICS}; `metrics-canal` adds Canal's own names",
    r"canal\.(admin|register)\..*": "there is no Canal Admin; `tailrace status` and `tailrace top` show a stream",
    r"(rocketmq|rabbitmq|pulsarmq|canal\.aliyun)\..*": "Tailrace does not use that service",
    r"canal\.mq\.(canal(BatchSize|GetTimeout)|.*\.thread\.size|accessChannel)|kafka\.kerberos\.enable": NOT_NEEDED,
    r"canal\.mq\.dynamicTopic": (
        "TOPICS WILL DIFFER until you route tables with topic= or topics= in `to` (docs/kafka.md)"
    ),
    r"canal\.mq\.(partition.*|database\.hash|.*[dD]ynamic.*Partition.*)": (
        "PARTITIONS WILL DIFFER, and follow partition_by in `format`; let consumers catch up before the cutover"
    ),
    r"canal\.mq\.flatMessage": "MESSAGES WILL DIFFER: Kafka gets flat messages only",
    r"canal\.instance\.rds\..*": "Tailrace does not fetch archived binlogs",
    r"canal\.instance\.standby\.(journal\.name|position|timestamp|gtid)": "a failover finds its position by GTIDs",
    r"canal\.instance\.(tsdb|memory|detecting|network|parser|binlog|global|transaction)\..*": NOT_NEEDED,
    r"canal\.instance\.(gtidon|connectionCharset|defaultDatabaseName|fallbackInterval.*|pwdPublicKey)": NOT_NEEDED,
    r"canal\.(zk|zookeeper|file|auto|conf|withoutNetty|id).*": NOT_NEEDED,
    r"canal\.(ip|port|user|passwd)": "it is used only for TCP clients, and an address only with a login",
    r"canal\.mq\..*": "if librdkafka has such a setting, add it to `to` (docs/kafka.md)",
}


def convert(old: Migration) -> None:
    """Convert Canal's settings into `old.settings`."""
    old.prefix = "canal.instance."
    hosts = filter(None, (old.require("master.address"), old.carry("standby.address")))
    password = old.carry("dbPassword", verbatim=True)
    if old.take("enableDruid").lower() == "true":
        old.skip("dbPassword", "it is encrypted; set `password` or `password-file`")
        password = ""
    old.set_source(old.require("dbUsername"), password, hosts)
    set_tables(old, *filters(expressions(old, "filter.regex"), expressions(old, "filter.black.regex")))
    _columns(old)
    _rows(old)
    old.settings["snapshot"] = "never"
    _start(old)
    old.prefix = ""
    old.take_if_equal({key: "false" for key in old.given if re.fullmatch(_SWITCHED_OFF, key)})
    mode = old.take("canal.serverMode").lower()
    if mode == "kafka":
        _kafka(old)
    elif mode in ("tcp", ""):
        _server(old, is_known=bool(mode))
    else:
        old.set_format("canal", {}, {})
        old.skip("canal.serverMode", "only tcp and kafka are migrated; set `to` (docs/destinations.md)")
    old.warnings.append("TIMESTAMP values are in UTC. If Canal's machine is in another zone, add the option timezone.")
    old.explain(kafka.REASONS | _REASONS)


def _columns(old: Migration) -> None:
    """A table's list of kept columns overrides its list of dropped ones."""
    kept, dropped = _columns_by_table(old, "filter.field"), _columns_by_table(old, "filter.black.field")
    dropped = {table: columns for table, columns in dropped.items() if table.lower() not in map(str.lower, kept)}
    for use, tables in (("keep-columns", kept), ("drop-columns", dropped)):
        old.handlers += ({"use": use, "tables": table, "columns": columns} for table, columns in tables.items())


def _columns_by_table(old: Migration, key: str) -> dict[str, list[str]]:
    """Parse `db.table:a/b,…`. Canal ignores a column that the table lacks, so each is optional."""
    found = {}
    for entry in filter(str.strip, old.take(key).split(",")):
        table, *columns = map(str.strip, re.split("[:/]", entry))
        db, _, name = table.partition(".")
        if entry.count(":") == 1 and all((db, name, *columns)):
            found[str(TablePattern(db, name))] = [f"{column}?" for column in columns]
        else:
            old.refuse(key, "it is not a list of DATABASE.TABLE:COLUMN/COLUMN; correct it")
    return found


def _rows(old: Migration) -> None:
    drops_all = old.take("filter.rows").lower() == "true"
    if ops := [
        op for op in ("insert", "update", "delete") if old.take(f"filter.dml.{op}").lower() == "true" or drops_all
    ]:
        old.handlers.append({"use": "drop-rows", "ops": ops})


def _start(old: Migration) -> None:
    if old.given.get("canal.instance.gtidon", "").strip().lower() == "true" and (gtids := old.take("master.gtid")):
        old.settings["from"] = f"gtid:{gtids}"
    elif "canal.instance.master.position" in old.given and (file := old.take("master.journal.name")):
        old.settings["from"] = f"{file}:{old.take('master.position')}"
    elif re.fullmatch(r"[0-9]{1,13}", milliseconds := old.take("master.timestamp")):
        old.settings["from"] = datetime.fromtimestamp(int(milliseconds) // 1000, UTC).isoformat()
    else:
        old.skip("master.timestamp", "it is not a number of milliseconds")
        if file := old.take("master.journal.name"):
            old.settings["from"] = f"{file}:4"


def _kafka(old: Migration) -> None:
    old.take_if_equal({"canal.mq.flatMessage": "true"})
    old.set_format("canal", _partitions(old), {"filter.query.ddl": "canal.instance.filter.query.ddl"})
    brokers = old.require("canal.mq.servers", "kafka.bootstrap.servers")
    topic = old.carry("canal.mq.topic")
    if old.given.get("canal.mq.dynamicTopic", "").strip() == r".*\..*":
        old.take("canal.mq.dynamicTopic")
        topic = "{db}_{table}"
        old.warnings.append(
            "Canal writes a topic's name in lower case. For a table with capitals, add topics= to `to`."
        )
    old.settings["to"] = [kafka.kafka_url(old, brokers, ["kafka."], _instance(old), {"topic": topic})]


def _partitions(old: Migration) -> dict[str, str]:
    """Return the options that choose Canal's partitions, or else the closest ones."""
    rule, count, fixed, with_database = (
        old.given.get(f"canal.mq.{name}", default).strip()
        for name, default in (
            ("partitionHash", ""),
            ("partitionsNum", ""),
            ("partition", "0"),
            ("database.hash", "true"),
        )
    )
    found = re.fullmatch(r"\.\*(?:\\\.\.\*)?(:\$pk\$)?", rule)
    if found and count.isdecimal() and (with_database == "true" or not found[1]):
        by = "primary_key" if found[1] else "table"
        old.warnings.append("Keys keep their partitions if each topic has as many as canal.mq.partitionsNum says.")
    elif not rule and fixed == "0":
        by = "database"
    else:
        return {"partition_by": "primary_key" if "$pk$" in rule else "database"}
    for name in ("partitionHash", "partitionsNum", "partition", "database.hash"):
        old.take(f"canal.mq.{name}")
    return {"partition_by": by, "partition_hash": "canal"}


def _instance(old: Migration) -> str:
    """Return the instance's name, which Canal takes from its folder in `conf`."""
    conf, name = os.path.split(os.path.dirname(os.path.abspath(old.path)))
    names = [each.strip() for each in old.take("canal.destinations").split(",") if each.strip()] or ["example"]
    return name if name in names or os.path.basename(conf) == "conf" else names[0]


def _server(old: Migration, is_known: bool) -> None:
    login, host, options = "", "127.0.0.1", {}
    if "canal.passwd" in old.given and (user := old.carry("canal.user")):
        login, host = f"{escaped(user)}@", old.take("canal.ip") or "0.0.0.0"
        options["password-hash"] = old.carry("canal.passwd")
    else:
        old.warnings.append("Clients are served on 127.0.0.1 only. Another address needs USER:PASSWORD@ in `to`.")
    where = address(host, old.take("canal.port") or "11111")
    old.settings["to"] = [f"canal://{login}{where}/{_instance(old)}{query(options)}"]
    if any(not table.startswith("!") and table != str(ALL_TABLES) for table in old.settings.get("tables", ())):
        old.warnings.append("In Canal a client's own filter replaces filter.regex. Here it can only narrow `tables`.")
    if old.take("canal.instance.filter.query.ddl").lower() == "true":
        old.handlers.append({"use": "drop-rows", "ops": ["ddl", "truncate"]})
    if not is_known:
        old.warnings.append("Canal's default, TCP, is assumed. If it wrote to Kafka, name its canal.properties too.")
    old.explain({r"(canal\.mq|kafka|rocketmq|rabbitmq|pulsarmq)\..*": "not used when clients connect over TCP"})
