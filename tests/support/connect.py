"""A real Kafka Connect worker in distributed mode, with Debezium's MySQL connector and Confluent's Avro converter."""

import json
import os
import subprocess
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path

from tests.support import debezium, kafka, maven, ports
from tests.support.cluster import wait_for

_PLUGIN_JARS = """
debezium-api debezium-config debezium-connect-plugins debezium-connector-binlog debezium-connector-common
debezium-connector-mysql debezium-ddl-parser debezium-openlineage-api debezium-storage-kafka debezium-util
antlr4-runtime mysql-binlog-connector-java mysql-connector-j sketches-java logback-classic logback-core
avro common-utils commons-compress guava kafka-avro-serializer kafka-connect-avro-converter kafka-connect-avro-data
kafka-schema-registry-client kafka-schema-serializer
"""
"""Debezium's folder has every connector, and libraries whose versions differ from the worker's own."""
_LOGGING = """<configuration>
<appender name="out" class="ch.qos.logback.core.ConsoleAppender"><encoder><pattern>%d %p %c %m%n</pattern></encoder>
</appender><root level="WARN"><appender-ref ref="out"/></root></configuration>
"""


class Worker:
    """It starts when it is entered, and `await_ready` waits for it. `properties` is its settings file."""

    def __init__(self, brokers, folder, settings):
        self._folder, self._port = Path(folder), ports.reserve()
        self.properties = self._folder / "connect-distributed.properties"
        self._settings = {
            "bootstrap.servers": brokers.address,
            "group.id": "connect",
            "listeners": f"http://127.0.0.1:{self._port}",
            "plugin.discovery": "service_load",
            "offset.flush.interval.ms": 500,
            **{f"{kind}.storage.topic": f"connect-{kind}" for kind in ("config", "offset", "status")},
            **{f"{kind}.storage.partitions": 1 for kind in ("offset", "status")},
        } | settings

    def __enter__(self):
        self.properties.write_text("".join(f"{key}={value}\n" for key, value in self._settings.items()))
        resources = self._folder / "connect-resources"
        (services := resources / "META-INF" / "services").mkdir(parents=True)
        # This version of the converter does not declare itself, and a search of every class takes many seconds.
        (services / "org.apache.kafka.connect.storage.Converter").write_text(debezium.AVRO["key.converter"])
        (resources / "logback.xml").write_text(_LOGGING)
        jars = Path(debezium.classpath().split(os.pathsep)[-1]).parent
        plugins = [str(next(jars.glob(f"{name}-[0-9]*.jar"))) for name in _PLUGIN_JARS.split()]
        classpath = os.pathsep.join([str(resources), kafka.classpath(), *plugins])
        command = [*maven.JAVA, "-Xmx600m", "-cp", classpath, "org.apache.kafka.connect.cli.ConnectDistributed"]
        with (self._folder / "connect.log").open("wb") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._process = subprocess.Popen([*command, self.properties], **streams)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def log(self):
        return (self._folder / "connect.log").read_text()[-6000:]

    def await_ready(self):
        def is_ready():
            assert self._process.poll() is None, self.log()
            with suppress(OSError):
                return self._exchange("GET", "/health")[0] == 200

        wait_for(is_ready, self.log, 240)

    def _exchange(self, method, path, body=None):
        with closing(HTTPConnection("127.0.0.1", self._port, timeout=120)) as connection:
            connection.request(method, path, body and json.dumps(body), {"content-type": "application/json"})
            return (response := connection.getresponse()).status, response.read().decode()

    def call(self, method, path, body=None):
        """The text of a response that must be a success."""
        status, text = self._exchange(method, path, body)
        assert status < 300, text
        return text

    def status(self, name):
        """A connector's state, and its tasks. None of them may have failed."""
        found = json.loads(self._exchange("GET", f"/connectors/{name}/status")[1])
        assert all(task["state"] != "FAILED" for task in found.get("tasks", ())), found
        return found.get("connector", {}).get("state"), found.get("tasks")
