import json

import pytest

from tests.support import kafka


@pytest.mark.slow
def test_each_keys_changes_stay_in_order_in_one_partition_from_the_snapshot_on(shop, tailrace):
    broker = kafka.shared()
    names = {format: broker.new_name() for format in ("canal", "maxwell")}
    run = ["run", shop.url, "--until-end", "--workers", 1]
    for format, name in names.items():
        run += ["--to", f"kafka://{broker.address}/{name}?format={format}&topic={name}.rows&partitions=3"]
    shop.sql("INSERT INTO t VALUES " + ",".join(f"({key}, 'a')" for key in range(20)))
    tailrace(*run)
    shop.sql("UPDATE t SET v = 'b'", "ALTER TABLE t ADD w INT", "UPDATE t SET v = 'c'", "DELETE FROM t")
    tailrace(*run)

    for format, name in names.items():
        changes = {}
        for message in broker.read(f"{name}."):
            value = json.loads(message.value())
            for row in filter(None, value["data"] or () if format == "canal" else [value["data"]]):
                changes.setdefault((int(row["id"]), message.partition()), []).append((value["type"].lower(), row["v"]))
        first = "insert" if format == "canal" else "bootstrap-insert"
        assert list(changes.values()) == [[(first, "a"), ("update", "b"), ("update", "c"), ("delete", "c")]] * 20
        assert {partition for _, partition in changes} == {0, 1, 2}
