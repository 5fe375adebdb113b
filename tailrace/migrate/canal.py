"""Canal's settings are an instance.properties, and optionally the server's canal.properties."""

import os
import re
from datetime import UTC, datetime
from urllib.parse import quote

from tailrace.migrate import kafka
from tailrace.migrate.migration import HANDLER, NOT_NEEDED, SERVER_ID, Migration, address, query
from tailrace.migrate.patterns import ALL_TABLES, expressions, set_tables

IDENTIFYING_KEY = re.compile(r"canal\..*")

_SWITCHED_OFF = (
    r"canal\.instance\.(gtidon|enableDruid|multi\.stream\.on|filter\.(rows|dml\..*|query\..*|trans.*|table\.error))"
)
_REASONS = {
    r"canal\.instance\.mysql\.slaveId": SERVER_ID,
    r"canal\.instance\.filter\.(black\.)?field|canal\.instance\.filter\.(rows|dml\..*)": HANDLER,
    r"canal\.mq\.dynamicTopic": "route tables with topic= and topics= in `to` (docs/kafka.md)",
    r"canal\.mq\.partition.*": "partitions follow partition_by in `format`; let consumers catch up before the cutover",
    r"canal\.mq\.flatMessage": "Kafka gets flat messages only",
    r"canal\.instance\.rds\..*": "Tailrace does not fetch archived binlogs",
    r"canal\.instance\.standby\.(journal\.name|position|timestamp|gtid)": "a failover finds its position by GTIDs",
    r"canal\.instance\.(tsdb|memory|detecting|network|parser|binlog|global|transaction)\..*": NOT_NEEDED,
    r"canal\.instance\.(gtidon|connectionCharset|defaultDatabaseName)": NOT_NEEDED,
    r"canal\.(zk|zookeeper|file|auto|conf).*": NOT_NEEDED,
}


def convert(old: Migration) -> None:
    """Convert Canal's settings into `old.settings`."""
    old.prefix = "canal.instance."
    hosts = filter(None, (old.require("master.address"), old.take("standby.address")))
    password = old.take("dbPassword", verbatim=True)
    if old.take("enableDruid").lower() == "true":
        old.skip("dbPassword", "it is encrypted; set `password` or `password-file`")
        password = ""
    old.set_source(old.require("dbUsername"), password, hosts)
    named = expressions(old, "filter.regex")
    excluded = (table for each in expressions(old, "filter.black.regex", excluding=True) for table in each.tables())
    set_tables(old, [table for each in named for table in each.tables()] if named else [ALL_TABLES], excluded)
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
    partition_by = "primary_key" if "$pk$" in old.given.get("canal.mq.partitionHash", "") else "database"
    old.set_format("canal", {"partition_by": partition_by}, {"filter.query.ddl": "canal.instance.filter.query.ddl"})
    brokers = old.require("canal.mq.servers", "kafka.bootstrap.servers")
    old.settings["to"] = [kafka.kafka_url(old, brokers, ["kafka."], _instance(old), old.take("canal.mq.topic"))]


def _instance(old: Migration) -> str:
    """Return the instance's name, which Canal takes from its folder in `conf`."""
    conf, name = os.path.split(os.path.dirname(os.path.abspath(old.path)))
    names = [each.strip() for each in old.take("canal.destinations").split(",") if each.strip()] or ["example"]
    return name if name in names or os.path.basename(conf) == "conf" else names[0]


def _server(old: Migration, is_known: bool) -> None:
    login, host, options = "", "127.0.0.1", {}
    if "canal.passwd" in old.given and (user := old.take("canal.user")):
        login, host = f"{quote(user, safe='')}@", old.take("canal.ip") or "0.0.0.0"
        options["password-hash"] = old.take("canal.passwd")
    else:
        old.warnings.append("Clients are served on 127.0.0.1 only. Another address needs USER:PASSWORD@ in `to`.")
    where = address(host, old.take("canal.port") or "11111")
    old.settings["to"] = [f"canal://{login}{where}/{_instance(old)}{query(options)}"]
    if any(not table.startswith("!") and table != str(ALL_TABLES) for table in old.settings.get("tables", ())):
        old.warnings.append("In Canal a client's own filter replaces filter.regex. Here it can only narrow `tables`.")
    if not is_known:
        old.warnings.append("Canal's default, TCP, is assumed. If it wrote to Kafka, name its canal.properties too.")
    old.explain({r"(canal\.mq|kafka|rocketmq|rabbitmq|pulsarmq)\..*": "not used when clients connect over TCP"})
