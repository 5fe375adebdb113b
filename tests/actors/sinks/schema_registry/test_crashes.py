"""Kills under writes and DDL, while Avro goes to Kafka and Redis. AVRO_KILLS and AVRO_SEED give a longer run."""

import os
import zlib

import pytest

from tests.actors.sinks.schema_registry.test_runs import KafkaTopics, RedisStreams, avro
from tests.support import redis, servers
from tests.support.crashes import Crashes, Destination, Workload

OPS = {"c": "insert", "u": "update", "d": "delete"}


class AvroMessages(Destination):
    def __init__(self, target, registry):
        self._target, self._registry = target, registry
        self.arguments = "--to", target.url

    def check(self, workload):
        """Each change is there once and in order, with the columns of its moment. A tombstone follows each delete."""
        found, expected = [], []
        for key, value in self._target.read(f"{self._target.prefix}.{workload.db.name}.t"):
            found.append(self._registry.decode(key)["id"])
            if value := self._registry.decode(value):
                row = value["after"] or value["before"]
                own = row.pop("id"), row.pop("n"), zlib.crc32(row.pop("pad").encode())
                found.append((OPS[value["op"]], *own, next(iter(row.keys() - {"large"}), None)))
        for _, op, id, *rest in workload.journal():
            expected += [id, (op, id, *rest)] * (op != "ddl") + [id] * (op == "delete")
        assert found == expected


@pytest.mark.slow
def test_each_change_arrives_once_with_its_own_schema(tailrace, registry):
    kills, seed = int(os.environ.get("AVRO_KILLS", 4)), int(os.environ.get("AVRO_SEED", 1))
    workload = Workload(servers.shared().database(), seed)
    with redis.Redis() as server:
        targets = KafkaTopics(workload.db), RedisStreams(workload.db, server)
        destinations = [AvroMessages(each, registry) for each in targets]
        Crashes(tailrace, workload, destinations, ("--snapshot", "never", *avro(registry)), seed).run(kills)
