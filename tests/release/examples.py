"""A use of every option of the destinations and formats. The tests fail if a recorded option has none here."""

import shutil
from urllib.parse import urlsplit

_TLS = "ssl-ca=ca.pem&ssl-cert=client-cert.pem&ssl-key=client-key.pem"
_REPLICA = (
    "table={db}_{table}&as-text=*.*.v&as-boolean=*.*.paid&as-uuid=*.*.ref&indexes=true&takeover=true&stale=accept"
)
_POSTGRESQL = (
    f"{_REPLICA}&schema=copies&zero-dates=null&nul=replace&host=127.0.0.1&password=secret&passfile=secret"
    "&sslmode=verify-ca&sslrootcert=ca.pem&sslcert=client-cert.pem&sslkey=client-key.pem&sslpassword=secret"
)
_MYSQL = f"{_REPLICA}&ssl-mode=VERIFY_CA&{_TLS}"
_REDIS = "format=canal&stream={name}.{db}.{table}&name=mine&field=event&maxlen=1000&password-file=secret"
_WEBHOOK = "format=tailrace&header.NAME=value&batch=10&batch-bytes=1MB&timeout=30s"
_KAFKA = (
    "format=debezium&config=kafka.properties&topic={name}.{db}.{table}&topics=shop.log_*:logs&create-topics=false"
    "&partitions=2&replication-factor=1&cursor-topic=mine&dead-letters=dead.jsonl&takeover=true"
    "&create.retention.ms=-1&compression.type=zstd"
)

SOURCE_OPTIONS = f"ssl-mode=VERIFY_CA&{_TLS}"

DESTINATIONS = [
    "-",
    "file:rotated.jsonl?format=maxwell&rotate=1GB",
    f"sqlite:///copy.db?{_REPLICA}",
    f"postgresql://user@DOWN/one?{_POSTGRESQL}",
    "postgres://user:secret@DOWN/two?nul=drop&zero-dates=halt&stale=halt&takeover=false",
    f"mysql://user:secret@DOWN/one?{_MYSQL}",
    "mariadb://user:secret@DOWN",
    f"canal://user@FREE/mine?clients=1001,1002&idle-timeout=10m&timezone=%2B08:00&password-hash={'ab' * 20}",
    f"kafka://DOWN/mine?{_KAFKA}",
    f"http://user:secret@RECEIVER/path?query=1#{_WEBHOOK}&body=array&secret-file=secret",
    "https://DOWN/#name=mine&body=lines&ssl-ca=ca.pem&secret=secret",
    f"redis://DOWN/1?{_REDIS}",
    f"rediss://user:secret@DOWN?{_TLS}",
]
"""`DOWN` stands for an address that refuses connections, `FREE` for one to listen on, `RECEIVER` for a webhook's."""

SAME_OPTIONS = [("postgresql", "postgres"), ("mysql", "mariadb"), ("http", "https"), ("redis", "rediss")]

_MAXWELL_OUTPUTS = (
    "binlog_position commit_info ddl gtid_position null_zerodates nulls primary_key_columns primary_keys "
    "push_timestamp server_id thread_id xoffset"
)
FORMATS = [
    "tailrace",
    "debezium",
    "debezium?schemas=true&topic.prefix=mine&decimal.handling.mode=string&skipped.operations=none",
    "debezium?decimal.handling.mode=double&bigint.unsigned.handling.mode=precise&tombstones.on.delete=false",
    "debezium?heartbeat.interval.ms=1000&topic.heartbeat.prefix=beat&topic.heartbeat.name=pulse",
    "debezium?include.schema.changes=true&provide.transaction.metadata=true&topic.transaction=tx",
    "debezium?time.precision.mode=connect&binary.handling.mode=hex&message.key.columns=shop.orders:id",
    "debezium?boolean=true&boolean.selector=shop.*&boolean.length.checker=false&connector=mariadb",
    "debezium?snapshot.markers=true&timestamp.defaults=true&extended.headers.enabled=true&header.serializer=simple",
    "debezium?column.propagate.source.type=.*&datatype.propagate.source.type=.*INT",
    "debezium?unwrap=true&unwrap.delete.tombstone.handling.mode=rewrite&unwrap.route.by.field=v"
    "&unwrap.add.fields=op&unwrap.add.fields.prefix=_&unwrap.add.headers=db&unwrap.add.headers.prefix=_",
    "debezium?unwrap=true&unwrap.delete.handling.mode=rewrite&unwrap.drop.tombstones=false",
    "canal",
    "canal?filter.query.ddl=true&partition_by=table&timezone=Asia/Shanghai",
    "maxwell",
    "maxwell?exclude_columns=v&kafka_key_format=array&producer_partition_by=database"
    + "".join(f"&output_{name}=true" for name in _MAXWELL_OUTPUTS.split()),
]


def options_in(urls, *kinds):
    """The names of the options that the examples of these schemes or formats use."""
    parts = [urlsplit(url) for url in urls]
    queries = [each.fragment or each.query for each in parts if (each.scheme or each.path) in kinds]
    names = {pair.partition("=")[0] for query in queries for pair in query.split("&")}
    return {"create.*" if name.startswith("create.") else name for name in names}


def write_files(tailrace, server):
    """Those that the examples name. The certificates are the ones that a MySQL server makes for itself."""
    for name in ("ca.pem", "client-cert.pem", "client-key.pem"):
        shutil.copy(server.datadir / name, tailrace.folder)
    tailrace.write("secret", "sixteen-or-more-characters")
    (tailrace.folder / "secret").chmod(0o600)
    tailrace.write("kafka.properties", "client.id=mine")
