"""The conformance suite on each built-in message destination, and on a user's sink."""

import json
import os
import signal
from contextlib import contextmanager

import pytest

from tailrace.testing import MessageDestinationSuite
from tests.conformance.support import BehindProxy, OnSharedSource, back_up_files
from tests.release import destinations as recorded
from tests.support import kafka, redis
from tests.support.cluster import parsed, wait_for
from tests.support.webhook import Receiver

slow = pytest.mark.slow


def lines_of(*paths):
    return [event for path in paths if path.exists() for event in parsed(path.read_text())]


class TestFile(OnSharedSource, MessageDestinationSuite):
    exactly_once, remote = True, False

    def create(self):
        return "changes.jsonl"

    def events(self):
        return lines_of(self.folder / "changes.jsonl")

    def back_up(self):
        return back_up_files(self.folder, "changes.jsonl")


@slow
class TestStandardOutput(OnSharedSource, MessageDestinationSuite):
    remote = False

    def create(self):
        return "-"

    def events(self):
        return lines_of(self.folder / "stdout")


@slow
class TestUsersSink(OnSharedSource, MessageDestinationSuite):
    remote = False

    def create(self):
        return "tests.conformance.archive:Archive?path=archive.jsonl"

    def events(self):
        return lines_of(self.folder / "archive.jsonl")


@slow
class TestWebhook(BehindProxy, MessageDestinationSuite):
    def create(self):
        self.receiver = self.stack.enter_context(Receiver())
        return f"http://{self.proxied(self.receiver)}/changes#timeout=2s"

    def events(self):
        return self.receiver.events()


@slow
class TestRedis(BehindProxy, MessageDestinationSuite):
    exactly_once = True

    def create(self):
        self.redis = self.stack.enter_context(redis.Redis("--appendfsync", "no"))
        return f"redis://:{redis.PASSWORD}@{self.proxied(self.redis)}?stream=changes"

    def events(self):
        return [json.loads(entry["value"]) for entry in self.redis.entries("changes")]

    def back_up(self):
        client = self.redis.client
        for key in client.scan_iter():
            client.copy(key, key, destination_db=1)
        return lambda: client.swapdb(0, 1)


@slow
class TestKafka(OnSharedSource, MessageDestinationSuite):
    """Clients go to the address that the broker advertises, so no proxy can come between."""

    exactly_once = True

    def create(self):
        self.broker = kafka.shared()
        self.name = self.broker.new_name()
        return f"kafka://{self.broker.address}/{self.name}?partitions=1"

    def events(self):
        return self.broker.events(f"{self.name}.")

    def back_up(self):
        prefixes = (f"{self.name}.", f"tailrace-cursor-{self.name}")
        topics = recorded.read_topics(self.broker, *prefixes)

        def restore():
            for deleted in self.broker.admin.delete_topics(list(topics)).values():
                deleted.result(60)
            wait_for(lambda: not any(map(self.broker.topics, prefixes)))
            recorded.write_topics(self.broker, topics)

        return restore

    @contextmanager
    def outage(self):
        self.broker.kill()
        yield
        self.broker.start()

    @contextmanager
    def silence(self):
        pid = self.broker._process.pid
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)
