import json
import socket
from pathlib import Path

import pytest

from tailrace.migrate import migration_of, settings_in
from tailrace.protocol.formats import split_format
from tailrace.protocol.table_filter import TableFilter
from tests.migrate.installations import CANAL, CONNECTOR, SECRET
from tests.support.errors import raises
from tests.support.redis import PASSWORD, Redis


def test_a_connector_and_its_worker_become_a_kafka_destination_and_the_rest_is_listed(migrated):
    lost = {
        "database.server.id": 184054,
        "include.schema.comments": True,
        "bigint.unsigned.handling.mode": "other",
        "made.up": "s3cret",
    }
    carried = {"table.include.list": r"shop.orders, shop\.item_.*", "decimal.handling.mode": "string", "tasks.max": 1}
    worker = r"""
        bootstrap.servers=127.0.0.1:9,127.0.0.1:19
        value.converter.schemas.enable=false
        key.converter.schemas.enable=false
        producer.security.protocol=SASL_PLAINTEXT
        producer.sasl.mechanism=SCRAM-SHA-512
        producer.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \
            username="me" password="s3cret@&";
    """
    settings, left = migrated({"name": "shop", "config": CONNECTOR | carried | lost}, worker)
    options = split_format(settings.pop("format"))[1]
    assert options.items() >= {"schemas": "false", "topic.prefix": "eu", "decimal.handling.mode": "string"}.items()
    assert settings == {
        "source": "mysql://cdc@127.0.0.1:3306",
        "password": SECRET,
        "tables": ["shop.orders", "shop.item_*"],
        "to": [
            "kafka://127.0.0.1:9,127.0.0.1:19/eu?security.protocol=SASL_PLAINTEXT&sasl.mechanisms=SCRAM-SHA-512"
            "&sasl.username=me&sasl.password=s3cret%40%26"
        ],
    }
    assert left.keys() == lost.keys()


def test_debezium_server_and_older_names_are_understood_and_a_placeholder_names_a_variable(migrated, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", SECRET)
    source = CONNECTOR | {"database.password": "${DB_PASSWORD}", "database.whitelist": "a,b", "snapshot.mode": "never"}
    source["database.server.name"] = source.pop("topic.prefix")
    lines = [f"debezium.source.{key}={value}" for key, value in source.items()]
    sink = ["debezium.sink.type=kafka", "debezium.sink.kafka.producer.bootstrap.servers=127.0.0.1:9"]
    settings, left = migrated("\n".join(lines + sink))
    assert split_format(settings.pop("format"))[1].items() >= {"schemas": "true", "topic.prefix": "eu"}.items()
    assert settings == {
        "source": "mysql://cdc@127.0.0.1:3306",
        "password": "${env:DB_PASSWORD}",
        "tables": ["a.*", "b.*"],
        "snapshot": "never",
        "to": ["kafka://127.0.0.1:9/eu"],
    }
    assert not left


def test_canal_keeps_its_start_its_standby_and_its_topic(migrated):
    instance = CANAL + (
        "canal.instance.standby.address=127.0.0.1:3307\ncanal.instance.gtidon=false\ncanal.instance.master.gtid=\n"
        "canal.instance.master.journal.name=binlog.000007\ncanal.instance.master.position=120\n"
        "canal.instance.filter.regex=.*\\\\..*\ncanal.instance.filter.black.regex=a\\\\.tmp_.*,a\\\\.log_\\\\d+\n"
        "canal.mq.topic=shop\ncanal.mq.partition=0"
    )
    settings, left = migrated(instance, "canal.serverMode = kafka\nkafka.bootstrap.servers = 127.0.0.1:9")
    assert settings == {
        "source": "mysql://cdc@127.0.0.1:3306,127.0.0.1:3307",
        "tables": ["*.*", "!a.tmp_*", r"!regex:`a\.tmp_.*|a\.log_\d+`"],
        "snapshot": "never",
        "from": "binlog.000007:120",
        "format": "canal?partition_by=database&partition_hash=canal",
        "to": ["kafka://127.0.0.1:9/example?topic=shop"],
    }
    assert not left


TABLES = ["a.b", "a.c", "blog.t", "old.t", "shop.orders", "shop.Orders"]
TABLES += ["shop.orders_1", "shop.orders_x", "shop.tmp_1", "shop1.orders"]


def captured(settings):
    chosen = TableFilter(",".join(settings.get("tables", ())))
    return " ".join(name for name in TABLES if chosen.captures(*name.split(".")))


@pytest.mark.parametrize(
    ("rules", "tables"),
    [
        ("filter=exclude: *.*, include: shop.*, exclude: shop./^tmp_|rs$/", "shop.orders_1 shop.orders_x"),
        ("filter=blacklist: /log|old$|sh/.*, exclude: a.b, include: c.*", "a.c"),
        ("filter=exclude: /^s/.*, exclude: /l/.t, include: shop.orders", "a.b a.c shop.orders"),
        ("filter=exclude: *.*, include: a.*, exclude: a.*, include: a.b, exclude: a.*, include: a.c", "a.c"),
        (r"filter=exclude: *.*, include: /^shop$/./_\\d+$/", "shop.orders_1 shop.tmp_1"),
        ("filter=blacklist: /[a-s]$/.*, include: a.b", "shop1.orders"),
        ("include_dbs=/^shop[0-9]+$/,a\nexclude_tables=/^[b-b]$/", "a.c shop1.orders"),
    ],
)
def test_maxwells_filter_captures_the_same_tables(migrated, rules, tables):
    settings, left = migrated(f"user=cdc\n{rules}")
    assert (captured(settings), left) == (tables, {})


@pytest.mark.parametrize(
    ("lists", "tables"),
    [
        ({"table.include.list": r"shop\.orders_\d+,a\.b"}, "a.b shop.orders_1"),
        ({"database.include.list": "shop", "table.exclude.list": r"SHOP\.ORDERS,.*_[a-z]"}, "shop.orders_1 shop.tmp_1"),
        ({"database.include.list": r"^shop\d+$,^old$"}, "old.t shop1.orders"),
        ({"database.exclude.list": r"SHOP\d*,.+l.*"}, "a.b a.c"),
        ({"database.include.list": "s.*", "table.include.list": r".*1\..*,a\.b"}, "shop1.orders"),
        ({"table.include.list": r"(?!shop|a\.).*"}, "blog.t old.t"),
    ],
)
def test_debeziums_lists_capture_the_same_tables(migrated, lists, tables):
    settings, left = migrated(CONNECTOR | lists)
    assert (captured(settings), left) == (tables, {})


@pytest.mark.parametrize("key", ["kafka_topic", "redis_key"])
def test_maxwells_names_by_kind_of_change_are_listed(tmp_path, key):
    producer = f"producer={key[:5]}\nkafka.bootstrap.servers=127.0.0.1:9\nredis_type=xadd"
    (tmp_path / "old").write_text(f"user=cdc\n{producer}\n{key}=%{{table}}.%{{type}}")
    assert "only the database and the table" in migration_of([str(tmp_path / "old")]).unmigrated()[key]


def test_the_salt_in_the_name_of_a_mask_is_not_shown(migrated):
    with raises("migrate.not_converted", "column.mask.hash.v2.MD2.with.salt.***") as raised:
        migrated(CONNECTOR | {"column.mask.hash.v2.MD2.with.salt.s3cret": "shop.customers.card"})
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(("regex", "is_narrow"), [("shop.orders", True), (r".*\\..*", False)])
def test_canals_users_are_told_that_a_client_cannot_widen_the_filter(tmp_path, regex, is_narrow):
    (tmp_path / "old").write_text(f"{CANAL}canal.instance.filter.regex={regex}")
    assert any("only narrow" in note for note in migration_of([str(tmp_path / "old")]).warnings) == is_narrow


def test_properties_are_read_as_java_reads_them(tmp_path):
    (tmp_path / "old").write_bytes(b"# a\\\n! b\r a\\ b\\=c : 1\\\r\n  #2\\\\\nd \\u00e9\\ud83d\\ude00\\t \ne\nf==\xe9")
    assert settings_in(tmp_path / "old") == {"a b=c": "1#2\\", "d": "é😀\t ", "e": "", "f": "=é"}


def test_settings_are_private_and_replace_others_only_when_forced(migrated):
    (path := Path("tailrace.toml")).write_text("# mine")
    with raises("migrate.output_exists", "--force"):
        migrated(CONNECTOR)
    assert path.read_text() == "# mine"
    migrated(CONNECTOR, force=True)
    assert path.stat().st_mode & 0o777 == 0o600
    path.unlink()
    migrated(CONNECTOR)
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("content", "code"),
    [
        ("", "migrate.unknown_tool"),
        ('{"database.password": "s3cret', "migrate.invalid_file"),
        ("[" * 100_000, "migrate.invalid_file"),
        ([CONNECTOR], "migrate.not_one_connector"),
        (CONNECTOR | {"connector.class": "PostgresConnector"}, "migrate.unsupported_connector"),
        (CONNECTOR | {"database.hostname": ""}, "migrate.missing_setting"),
        ("apiVersion: kafka.strimzi.io/v1beta2\nspec:\n  config:\n    database.hostname: db", "migrate.invalid_file"),
        (CONNECTOR | {"database.port": "s3cret"}, "migrate.invalid_file"),
        (CONNECTOR | {"database.port": "99999"}, "source.invalid_url"),
        (CONNECTOR | {"database.include.list": "a", "table.include.list": "b.t"}, "migrate.no_tables"),
        ("user=cdc\npassword=s3cret\\ud800", "migrate.invalid_file"),
    ],
    ids=range(11),
)
def test_a_file_that_cannot_be_migrated_is_refused_and_nothing_is_written(migrated, content, code):
    with raises(code) as raised:
        migrated(content)
    assert "s3cret" not in str(raised.value)
    assert not Path("tailrace.toml").exists()


@pytest.mark.slow
def test_a_cutover_at_a_position_inside_a_transaction_leaves_no_gap(tailrace, shop):
    """Debezium saves the position of a transaction's BEGIN, which follows its GTID event."""
    shop.sql("INSERT INTO t (id) VALUES (1)")
    file, offset = shop.server.position().split(":")
    shop.sql("INSERT INTO t (id) VALUES (2), (3)", "INSERT INTO t (id) VALUES (4)")
    begin = next(at for _, at, *_, info in shop.sql(f"SHOW BINLOG EVENTS IN '{file}' FROM {offset}") if info == "BEGIN")
    login = {"database.user": "root", "database.password": "", "database.port": shop.server.port}
    tailrace.write("connector.json", json.dumps(CONNECTOR | login | {"database.include.list": shop.name}))
    offset = {"partition": {"server": "eu"}, "offset": {"file": file, "pos": begin, "row": 1, "event": 2}}
    tailrace.write("offsets.json", json.dumps({"offsets": [offset]}))
    tailrace("migrate", "connector.json", "--from", "offsets.json")
    events = [json.loads(line)["payload"] for line in tailrace("run", "--until-end").stdout.splitlines()]
    assert [(each["source"]["name"], each["after"]["id"]) for each in events] == [("eu", 2), ("eu", 3), ("eu", 4)]


def test_what_is_written_for_maxwell_fills_the_same_redis_stream(tailrace, shop):
    start = shop.server.position()
    shop.sql("INSERT INTO t (id) VALUES (1)")
    with Redis() as server:
        tailrace.write(
            "config.properties",
            f"host=127.0.0.1\nport={shop.server.port}\nuser=root\noutput_nulls=false\nproducer=redis\nredis_type=xadd\n"
            f"redis_host=127.0.0.1\nredis_port={server.port}\nredis_auth={PASSWORD}\nredis_key=rows:%{{table}}\n",
        )
        assert "Not migrated" not in tailrace("migrate", "config.properties", "--from", start).stdout
        tailrace("run", "--until-end")
        (row,) = [json.loads(entry["message"]) for entry in server.entries("rows:t")]
    assert (row["database"], row["type"], row["data"]) == (shop.name, "insert", {"id": 1})


def test_what_is_written_for_canal_serves_the_instance_under_its_folders_name(tailrace, shop, port):
    (tailrace.folder / "conf/orders").mkdir(parents=True)
    instance = CANAL.replace("3306", str(shop.server.port)).replace("cdc", "root")
    tailrace.write("conf/orders/instance.properties", instance)
    tailrace.write("conf/canal.properties", f"canal.port = {port}\ncanal.serverMode = tcp")
    tailrace("migrate", "conf/orders/instance.properties", "conf/canal.properties")
    cluster = tailrace.start()
    assert [cursor["name"] for cursor in cluster.status()["cursors"]] == ["canal:orders"]
    with socket.create_connection(("127.0.0.1", port), timeout=30) as client:
        assert client.recv(4), "Canal's server speaks first"
