import json
import random

import pytest

from tests.support.crashes import Change, Crashes, Destination, Workload
from tests.support.redis import Redis
from tests.support.webhook import Receiver


class RedisStream(Destination):
    def __init__(self, server):
        self._server = server
        self.arguments = ("--to", f"{server.url}?stream=changes")
        self.crashes = 0

    def crash(self):
        self._server.kill()
        self._server.start()
        self.crashes += 1
        return True

    def check(self, workload):
        workload.check_changes([Change.of(json.loads(entry["value"])) for entry in self._server.entries("changes")])


class Webhook(Destination):
    """Its receiver fails some requests, and hangs up on others."""

    def __init__(self, receiver, seed):
        chance = random.Random(seed)
        receiver.answer = lambda _: chance.choices([200, 503, None], [18, 1, 1])[0]
        self._receiver = receiver
        self.arguments = ("--to", f"{receiver.url}/changes")

    def crash(self):
        self._receiver.stop()
        self._receiver.start()
        return True

    def check(self, workload):
        first = {}
        for change in map(Change.of, self._receiver.events()):
            assert first.setdefault(change.id, change) == change
        workload.check_changes(list(first.values()))


class RotatedFile(Destination):
    arguments = ("--to", "file:out.jsonl?rotate=100KB")

    def start(self, folder):
        self._folder = folder

    def check(self, workload):
        paths = [*sorted(self._folder.glob("out.*.jsonl")), self._folder / "out.jsonl"]
        assert len(paths) > 10
        assert max(path.stat().st_size for path in paths) <= 100 * 1024
        lines = (line for path in paths for line in path.read_bytes().splitlines())
        workload.check_changes([Change.of(json.loads(line)) for line in lines])


class AlsoDestinations(Crashes):
    """Every other kill follows one of each destination, while the cluster is writing to them."""

    def _kill(self):
        if self.kills.total() % 2 == 0:
            for destination in self._destinations:
                destination.crash()
        super()._kill()


@pytest.mark.slow
def test_kills_of_tailrace_and_of_its_destinations_lose_nothing_and_only_a_webhook_gets_repeats(tailrace, db):
    with Redis() as server, Receiver() as receiver:
        destinations = [stream := RedisStream(server), Webhook(receiver, 4), RotatedFile()]
        crashes = AlsoDestinations(tailrace, Workload(db, 4), destinations, ("--snapshot", "never"), 4)
        crashes.run(8)
    assert {"sink", "store", "cluster"} <= set(crashes.kills)
    assert stream.crashes >= 4
