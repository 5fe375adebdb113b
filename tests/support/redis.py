"""A real Redis for tests, on a free port of the loopback interface: `with Redis() as server`."""

import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support import ports, servers
from tests.support.cluster import wait_for

PASSWORD = "redis-s3cret"


class Redis:
    """It syncs each write to its log, unless `options` say otherwise. `client` speaks text."""

    def __init__(self, *options):
        self._options = options
        self._process = None

    def __enter__(self):
        if not shutil.which("redis-server"):
            servers.unavailable("no Redis server: install Debian's redis-server, or put redis-server on PATH")
        self._folder = Path(tempfile.mkdtemp(prefix="tailrace-redis-", dir=servers.parent_folder))
        self.port = ports.reserve()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}"
        options = {"password": PASSWORD, "decode_responses": True, "protocol": 2, "retry": Retry(NoBackoff(), 0)}
        self.client = redis.Redis("127.0.0.1", self.port, **options)
        with ExitStack() as undo:
            undo.push(self)
            self.start()
            undo.pop_all()
        return self

    def start(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--requirepass", PASSWORD]
        command += ["--save", "", "--appendonly", "yes", "--appendfsync", "always", *map(str, self._options)]
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)
        wait_for(self._answers, (self._folder / "log").read_text)

    def _answers(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()
        self.client.connection_pool.disconnect()

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self._folder)

    def entries(self, stream):
        """The fields of each."""
        return [fields for _, fields in self.client.xrange(stream)]
