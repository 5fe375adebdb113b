"""Canal's own clients, unchanged, against a cluster on a real server."""

import os
import signal

import pytest

from tests.actors.sinks.canal.clients import ClientError
from tests.support.cluster import wait_for

pytestmark = pytest.mark.peer

LOGIN = {"user": "canal", "password": "s3cr/et"}


def summary(entries):
    """A word for each entry, with the first column of each row."""
    words = []
    for type, header, value in entries:
        images = [row["afterColumns"] or row["beforeColumns"] for row in value.get("rowDatas", ())]
        what = [value["eventType"], header["tableName"]] if type == "ROWDATA" else [type.removeprefix("TRANSACTION")]
        words.append(" ".join([*what, *(image[0]["value"] for image in images)]))
    return words


def inserted(*ids, table="t"):
    return [word for id in ids for word in ("BEGIN", f"INSERT {table} {id}", "END")]


def insert(db, *ids, table="t"):
    db.sql(*(f"INSERT INTO {table} (id) VALUES ({id})" for id in ids))


def fields(image, *names):
    return [tuple(column[name] for name in names) for column in image]


def cursors(cluster):
    return {cursor["name"]: cursor["batches_behind"] for cursor in cluster.status()["cursors"]}


@pytest.mark.parametrize("language", ["python", "java"])
def test_a_client_reads_acks_rolls_back_and_resumes_after_kills(language, shop, tailrace, port, new_client):
    client = new_client(language)
    run = (shop.url, "--snapshot", "never", "--to", f"canal://canal:s3cr%2Fet@127.0.0.1:{port}/example")
    first = cluster = tailrace.start(*run)
    insert(shop, 1, 2, 3)
    for user, password in (("canal", "wrong"), ("canal", ""), ("other", LOGIN["password"])):
        with pytest.raises(ClientError, match="the user or the password is wrong"):
            client("connect", port, user, password)
    client.join(port, r".*\..*", **LOGIN)

    (one, begun), (two, rest) = client.get(2), client.get(4)
    assert (one, two, summary(begun + rest)) == (1, 2, inserted(1, 2))
    client("rollback", 0)
    assert client.take(2) == begun
    batch, again = client.get(4)
    assert again == rest
    client("rollback", batch)
    assert client.take(3) == rest[:3]

    # The reply to a later request shows that the acknowledgement was taken.
    unacknowledged = client.get(2)[1]
    assert summary(unacknowledged) == ["END", "BEGIN"]
    cluster.kill()
    insert(shop, 4)
    cluster = tailrace.start(*run)
    client.join(port, **LOGIN)
    assert client.take(2) == unacknowledged
    assert summary(client.get(2)[1]) == ["INSERT t 3", "END"]

    (server,) = cluster.pids("sink")
    os.kill(server, signal.SIGKILL)
    cluster.wait_for(lambda: cluster.log.count("Serving Canal's clients") == 2)
    client.join(port, **LOGIN)
    assert summary(client.take(2)) == ["INSERT t 3", "END"]
    client("unsubscribe")
    client("disconnect")
    client.join(port, **LOGIN)
    assert summary(client.take(3)) == inserted(4)
    assert client.get(10, -1)[1] == client.get(10, 50)[1] == []

    shop.sql("ALTER TABLE t ADD n INT UNSIGNED, ADD b BLOB")
    file, offset = shop.sql("SHOW BINARY LOG STATUS")[0][:2]
    shop.sql(
        "BEGIN",
        "INSERT INTO t VALUES (5, 'é😀', 4294967295, X'00FF'), (6, '', 1, NULL)",
        "UPDATE t SET v = NULL WHERE id = 5",
        "DELETE FROM t WHERE id = 6",
        "COMMIT",
    )
    ddl, begin, added, changed, deleted, end = entries = client.take(6)
    assert summary(entries) == ["ALTER t", "BEGIN", "INSERT t 5 6", "UPDATE t 5", "DELETE t 6", "END"]
    assert (ddl.value["isDdl"], ddl.value["sql"]) == (True, "ALTER TABLE t ADD n INT UNSIGNED, ADD b BLOB")
    assert not added.value["isDdl"]
    assert fields(added.value["rowDatas"][0]["afterColumns"], "index", "name", "isKey", "updated", "value") == [
        (0, "id", True, True, "5"),
        (1, "v", False, True, "é😀"),
        (2, "n", False, True, "4294967295"),
        (3, "b", False, True, "\0ÿ"),
    ]
    # These are java.sql.Types: INTEGER, CLOB, BIGINT for what an int cannot hold, and BLOB.
    types = fields(added.value["rowDatas"][0]["afterColumns"], "sqlType", "mysqlType")
    assert types == list(zip((4, 2005, -5, 2004), (row[1] for row in shop.sql("DESCRIBE t")), strict=True))
    (update,), (delete,) = changed.value["rowDatas"], deleted.value["rowDatas"]
    assert fields(update["beforeColumns"], "updated", "isNull") == [(False, False)] * 4
    assert fields(update["afterColumns"], "updated", "isNull") == [(False, False), (True, True), *[(False, False)] * 2]
    assert fields(delete["beforeColumns"], "value", "isNull") == [("6", False), ("", False), ("1", False), ("", True)]
    assert delete["afterColumns"] == []
    logged = {row[2]: row for row in shop.sql(f"SHOW BINLOG EVENTS IN '{file}' FROM {offset}")}
    place = fields([changed.header], "logfileName", "logfileOffset", "serverId", "schemaName", "eventType")
    assert place == [(file, logged["Update_rows"][1], logged["Update_rows"][3], shop.name, "UPDATE")]
    assert 0 <= shop.sql("SELECT UNIX_TIMESTAMP() + 1")[0][0] - changed.header["executeTime"] / 1000 < 180
    assert begin.value["threadId"] == shop.sql("SELECT CONNECTION_ID()")[0][0]
    assert f"xid={end.value['transactionId']} " in logged["Xid"][5]

    status = str(cluster.status())
    cluster.stop()
    state = b"".join(path.read_bytes() for path in (tailrace.folder / ".tailrace").rglob("*") if path.is_file())
    assert "s3cr" not in first.log + cluster.log + status + state.decode("latin-1")
    assert "not part of this run" not in cluster.log


def test_each_id_has_a_cursor_and_a_filter_of_its_own(shop, tailrace, port, new_client):
    shop.sql("CREATE TABLE other (id INT PRIMARY KEY)")
    to = f"canal://127.0.0.1:{port}/example?clients=1001,1002"
    cluster = tailrace.start(shop.url, "--snapshot", "never", "--to", to)
    assert cursors(cluster).keys() == {"canal:example/1001", "canal:example/1002"}
    insert(shop, 1)
    insert(shop, 2, table="other")
    insert(shop, 3)
    early, late = new_client(), new_client()
    early.join(port, rf"none\..*,{shop.name}\.T", 1001)
    assert summary(early.take(6)) == inserted(1, 3)

    insert(shop, 4, table="other")
    late.join(port, "", 1002)
    assert summary(late.take(12)) == inserted(1) + inserted(2, table="other") + inserted(3) + inserted(4, table="other")
    cluster.wait_for(lambda: not any(cursors(cluster).values()))

    late("disconnect")
    insert(shop, 5)
    assert summary(early.take(3)) == inserted(5)
    late.join(port, "", 7)
    assert summary(late.get(3)[1]) == inserted(5)
    assert "canal:example/7 starts at the oldest change still stored" in cluster.log

    early.join(port, "", 7)
    assert summary(early.take(3)) == inserted(5)
    assert "takes the client id 7 over" in cluster.log
    with pytest.raises(ClientError):
        late.get(1)

    (store,) = cluster.pids("store")
    os.kill(store, signal.SIGKILL)
    insert(shop, 6)
    assert summary(early.take(3)) == inserted(6)
    tailrace("cursors", "drop", "canal:example/1002")
    cluster.wait_for(lambda: cursors(cluster).keys() == {"canal:example/1001", "canal:example/7"})

    early("subscribe", rf"{shop.name}\.t", 7)
    shop.sql("CREATE TABLE spare (id INT)", "DROP TABLE spare", "RENAME TABLE t TO u", "RENAME TABLE u TO t")
    shop.sql("DROP TABLE other, t")
    statements = [entry.value["sql"].split()[0] for entry in early.take(3)]
    assert statements == ["RENAME", "RENAME", "DROP"]


def test_until_end_waits_for_a_late_client_even_with_a_store_smaller_than_a_transaction(
    shop, tailrace, port, new_client
):
    start = "{}:{}".format(*shop.sql("SHOW BINARY LOG STATUS")[0])
    shop.sql("INSERT INTO t VALUES " + ",".join(f"({id}, REPEAT('x', 10000))" for id in range(300)))
    to = f"canal://localhost:{port}"
    cluster = tailrace.start(shop.url, "--from", start, "--until-end", "--store-size", "1MB", "--to", to)
    cluster.wait_for(lambda: cluster.status()["store"]["full"])
    client = new_client()
    client.join(port)
    batches, words = [], []
    while words[-1:] != ["END"]:
        batch, entries = client.get(100, 0)
        batches.append(batch)
        words += summary(entries)
    assert [int(id) for word in words for id in word.split()[2:]] == list(range(300))
    cluster.wait_for(lambda: "Waiting for 'canal:example/1001' to acknowledge" in cluster.log)
    for batch in batches:
        client("ack", batch)
    client("disconnect")
    assert cluster.wait().returncode == 0, cluster.log


def test_a_snapshot_comes_as_inserts_and_waits_for_the_first_client(shop, tailrace, port, new_client):
    insert(shop, 1, 2)
    to = ("--to", f"canal://127.0.0.1:{port}/example", "--to", "out.jsonl")
    cluster = tailrace.start(shop.url, "--snapshot", "only", "--until-end", *to)
    cluster.wait_for(lambda: "Waiting for 'canal:example' to acknowledge" in cluster.log)
    wait_for(lambda: len([event for event in tailrace.events() if event["op"] == "read"]) == 2)
    client = new_client()
    client.join(port)
    batch, entries = client.get(100)
    assert [word for word in summary(entries) if word.startswith("INSERT")] == ["INSERT t 1 2"]
    client("ack", batch)
    assert cluster.wait().returncode == 0, cluster.log


@pytest.mark.slow
def test_a_replay_reaches_one_client_or_all_and_a_snapshot_for_another_cursor_none(shop, tailrace, port, new_client):
    url = f"canal://127.0.0.1:{port}/example?clients=1001,1002"
    cluster = tailrace.start(shop.url, "--snapshot", "never", "--retain", "1h", "--to", url, "--to", "out.jsonl")
    first, second = new_client(), new_client()
    first.join(port, ".*", 1001)
    second.join(port, ".*", 1002)
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    entries = first.take(3)
    assert second.take(3) == entries
    tailrace("snapshot", "t", "--for", "out.jsonl")
    cluster.wait_for(lambda: len(tailrace.events()) == 3)
    for cursor in ("canal:example/1002", url):
        tailrace("replay", cursor, "--from", "earliest")
    assert (first.take(3), second.take(6)) == (entries, entries * 2)
    cluster.wait_for(lambda: not any(each["batches_behind"] for each in cluster.status()["cursors"]))
