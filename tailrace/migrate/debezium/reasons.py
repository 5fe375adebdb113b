"""What `migrate` says of each setting of Debezium and Kafka Connect that it does not convert."""

import re

from tailrace.migrate import kafka
from tailrace.migrate.migration import METRICS, NEEDLESS, NOT_NEEDED, SERVER_ID, Migration

OTHER_KEYS = "KEYS WILL DIFFER, and so will partitions; see message.key.columns and key.field in docs/formats.md"
HARMLESS_TRANSFORMS = {
    r"\w+\$Key": OTHER_KEYS,
    r"TimestampRouter|ContentBasedRouter": "TOPICS WILL DIFFER; a handler can give each row another table's name",
    r"partitions\.\w+": "PARTITIONS WILL DIFFER: Tailrace hashes the key",
    r"InsertHeader|DropHeaders|HeaderFrom\$Value|ExtractChangedRecordState|tracing\.\w+": "HEADERS WILL DIFFER",
    r"(InsertField|Cast|Flatten|HoistField|TimestampConverter|SetSchemaMetadata)\$Value|HeaderToValue|TimezoneConverter"
    r"|ExtractSchemaToNewRecord|GeometryFormatTransformer|SwapGeometryCoordinates|VectorToJsonConverter": (
        "MESSAGES WILL DIFFER: this transform does not run; a handler can add and change columns (docs/handlers.md)"
    ),
}
"""The transforms that are not converted and hide no value, with what the user must know."""
_SAME_AS_TAILRACE = {
    "tasks.max": "1",
    "include.query": "false",
    "include.schema.comments": "false",
    "snapshot.locking.mode": "none",
    "snapshot.query.mode": "select_all",
    "table.ignore.builtin": "true",
    "enable.time.adjuster": "false",
    "errors.tolerance": "none",
    "event.processing.failure.handling.mode": "fail",
    "event.deserialization.failure.handling.mode": "fail",
    "inconsistent.schema.handling.mode": "fail",
    "exactly.once.support": "required",
    "sourceinfo.struct.maker": "io.debezium.connector.mysql.MySqlSourceInfoStructMaker",
    "transaction.metadata.factory": "io.debezium.pipeline.txmetadata.DefaultTransactionMetadataFactory",
    **{
        f"{side}.converter.{key}": value
        for side in ("key", "value")
        for key, value in (
            ("replace.null.with.default", "false"),
            ("decimal.format", "base64"),
            ("connect.meta.data", "true"),
            ("use.latest.version", "false"),
            ("enhanced.avro.schema.support", "false"),
        )
    },
}
_HIDING = re.compile(
    r"column.(mask|truncate)|(column|table|database).((in|ex)clude|(white|black)list)|transforms?$", re.I
)
"""A key like this that is left over may be misspelled, repeated under an older name, or in a profile of Quarkus."""
_CONVERTER = r"((key|value)\.converter|debezium\.format)\."
_REASONS = {
    r"database\.server\.id": SERVER_ID,
    r"database\.ssl\..*store.*": "export the store to PEM, and add ssl-ca, ssl-cert and ssl-key to `source`",
    r"(database|driver)\.(connectionTimeZone|serverTimezone)": f"{NEEDLESS}: a TIMESTAMP is always read in UTC",
    r"database\.initial\.statements|heartbeat\.action\.query": "Tailrace runs none of your statements on the source",
    r"connect\.timeout\.ms|binlog\.net\..*": "`source-timeout` says how long the server may be silent",
    r"connect\.keep\.alive.*|retriable\..*|errors\.(max\.retries|retry\..*)": (
        f"{NEEDLESS}: Tailrace reconnects indefinitely"
    ),
    r"errors\.tolerance|(event|inconsistent)\..*\.handling\.mode|.*\.skip\.unparseable\.ddl": (
        "Tailrace skips no change: it halts, and the error gives the ways on (docs/errors.md)"
    ),
    r"(signal|incremental\.snapshot)\..*|read\.only": (
        f"{NEEDLESS}: `tailrace snapshot` requests a snapshot, which runs beside the stream and writes nothing"
    ),
    r"notification\..*": "there is no topic of notifications; `tailrace watch` reports each snapshot",
    r"snapshot\.mode\..*": "each table is snapshotted once; `tailrace snapshot` repeats that",
    r"snapshot\.(select\.statement\.overrides|include\.collection\.list|query\.mode).*": (
        "a later `tailrace snapshot` reads every row of the tables that you name"
    ),
    r"snapshot\.lock.*": f"{NEEDLESS}: snapshots read in chunks, without a global lock (docs/snapshots.md)",
    r"((internal\.)?legacy\.)?snapshot\.(max\.threads.*|fetch\.size|tables\.order\..*)|min\.row\.count\..*": (
        f"{NEEDLESS}: Tailrace plans its own snapshots, and `snapshot-rate` limits them"
    ),
    r"gtid\..*": f"{NEEDLESS}: after a failover, Tailrace finds its position by GTIDs",
    r"binlog\.buffer\.size": f"{NEEDLESS}: only committed changes are delivered",
    r"table\.ignore\.builtin": "a system database is captured only if `tables` names it",
    r"enable\.time\.adjuster": "a year below 100 is written as the table has it",
    r"include\.query": "MESSAGES WILL DIFFER: source.query is null",
    r"include\.schema\.comments": "MESSAGES WILL DIFFER: schemas have no comments",
    r"sourceinfo\.struct\.maker|source\.struct\.version|transaction\.metadata\.factory|header\.converter.*": (
        "MESSAGES WILL DIFFER: that part keeps Debezium's default form"
    ),
    r"custom\.metric\.tags|statistics\.metrics\..*|internal\.advanced\.metrics\..*": METRICS,
    r"openlineage\..*": "Tailrace does not report to OpenLineage",
    r"guardrail\..*": "Tailrace has no limit on the number of tables",
    r"exactly\.once\..*|transaction\.boundary.*": f"{NEEDLESS}: Kafka always gets each change exactly once",
    r"topic\.creation\..*": "Kafka Connect ignores it, or no brokers were found",
    _CONVERTER + r"replace\.null\.with\.default": "NULL is written as null, and never as the column's default",
    _CONVERTER + r"(schema\.registry\.)?ssl\..*": (
        "export the store to PEM, and add schema.registry.ssl-ca, .ssl-cert and .ssl-key to `format` (docs/avro.md)"
    ),
    _CONVERTER + r".*auth\..*": "the registry's login is a user and password, or a fixed token (docs/avro.md)",
    _CONVERTER + r"(use\.latest\.version|.*find-latest|use\.schema\.id|latest\..*|normalize\.schemas)": (
        "each message gets the id of its own schema"
    ),
    _CONVERTER + r"(schemas\.(enable|cache\..*)|schema\.registry\.url)": f"{NEEDLESS}: it changes no message here",
    _CONVERTER + r".*": "MESSAGES MAY DIFFER: the format has no such option",
    r"debezium\.sink\..*": "only the settings of Kafka's producer are migrated",
    r"(database|driver)\.(?!history\.).*": f"{NEEDLESS}: Tailrace does not use JDBC",
}
_INTERNAL = (
    r"name|(schema\.history|database\.history|offsets?|status\.storage|config\.(storage|providers|action)|rest)(\..*)?"
    r"|max\.(batch|queue)\..*|poll\.interval\.ms|streaming\.delay\.ms|query\.fetch\.size|topic\.cache\.size"
    r"|database\.(server\.id\.offset|query\.timeout\.ms)|connection\.validation\..*|executor\..*|memory\.management\..*"
    r"|use\.nongraceful\.disconnect|ddl\.parser\.type|custom\.sanitize\.pattern|errors\.(log|deadletterqueue)\..*"
    r"|(internal|plugin|quarkus|consumer|admin|tasks?|connector\.client|sasl|ssl|security|topic\.tracking)\..*"
    r"|group\.id|client\.id|listeners|bootstrap\.servers|(session|request|rebalance)\.timeout\.ms"
)


def explain(old: Migration) -> None:
    """Refuse each remaining setting that may hide data, and give a reason to the others."""
    old.take_if_equal(_SAME_AS_TAILRACE)
    for key in old.left_over():
        if _HIDING.search(key):
            old.refuse(key, "it looks like a filter, mask or transform, but is misnamed or repeated; correct its name")
    if old.given.get("gtid.source.filter.dml.events", "").strip().lower() != "false":
        for key in ("gtid.source.includes", "gtid.source.excludes"):
            old.refuse(key, "it drops the changes of some servers; write a handler that tests each row's gtid")
    for name in filter(None, map(str.strip, old.take("post.processors").split(","))):
        keys = [f"{start}{name}.{key}" for start in ("", "post.processors.") for key in old.under(f"{start}{name}.")]
        if old.take(f"post.processors.{name}.type", f"{name}.type").endswith(".ReselectColumnsPostProcessor"):
            old.skip("post.processors", "Tailrace does not select a row's columns again")
            old.accept(*keys)
        else:
            old.refuse("post.processors", "a post processor may hide values; write a handler that does its work")
    first = {r"database\.(server\.id\.offset|history\..*)": NOT_NEEDED}
    old.explain(first | kafka.REASONS | _REASONS | {_INTERNAL: NOT_NEEDED})
