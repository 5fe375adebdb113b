"""Real Kafka on loopback. A `Broker` is one KRaft node with a plain, a TLS and a SASL listener. `Trio` has three."""

import base64
import functools
import itertools
import json
import re
import subprocess
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from confluent_kafka import Consumer, IsolationLevel, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, ConfigSource, OffsetSpec, ResourceType

from tailrace.actors.sinks.kafka.topics import _NO_LEADER_YET
from tests.support import maven, ports, servers
from tests.support.cluster import wait_for

USER, PASSWORD = "writer", "s3cret&/@?pw"
"""For the SASL listener. This user may do only what an ACL allows; those of the other listeners may do all."""

_SETTINGS = """
process.roles=broker,controller
node.id=1
log.dirs={folder}/data
controller.quorum.voters=1@127.0.0.1:{CONTROLLER}
controller.listener.names=CONTROLLER
listeners={listeners}
inter.broker.listener.name=PLAINTEXT
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL
ssl.keystore.type=PEM
ssl.keystore.location={folder}/broker.pem
ssl.truststore.type=PEM
ssl.truststore.location={folder}/cert.pem
listener.name.ssl.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256
listener.name.sasl_ssl.plain.sasl.jaas.config={login}.plain.PlainLoginModule required user_{user}="{password}";
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config={login}.scram.ScramLoginModule required;
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS;User:CN=test
auto.create.topics.enable=false
create.topic.policy.class.name=TopicPolicy
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
broker.heartbeat.interval.ms=300
log.cleaner.dedupe.buffer.size=2097152
log.index.size.max.bytes=1048576
num.network.threads=1
num.io.threads=2
"""
_TRIO = """
process.roles=broker,controller
node.id={number}
log.dirs={folder}/data
controller.quorum.voters={voters}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:{0},CONTROLLER://127.0.0.1:{1}
auto.create.topics.enable=false
min.insync.replicas=2
offsets.topic.num.partitions=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
broker.heartbeat.interval.ms=300
broker.session.timeout.ms=4000
log.cleaner.dedupe.buffer.size=2097152
log.index.size.max.bytes=1048576
num.network.threads=1
num.io.threads=2
"""
_FENCED = re.compile(rb"\x01\x11\x00\x00\x00\x00\x01.{8}\x01\x00\x01\x01", re.S)
"""In the metadata log, a BrokerRegistrationChangeRecord that fences broker 1."""
_numbers = itertools.count(1)


def classpath():
    jars = maven.classpath(Path(__file__).with_suffix(".pom.xml"))
    return maven.compiled(Path(__file__).with_name("TopicPolicy.java"), jars)


class Broker:
    def __init__(self, heap="300m", *, quick_start=True):
        self._java = [*(maven.JAVA if quick_start else ["java"]), f"-Xmx{heap}", "-cp", classpath()]
        self._process = None

    def __enter__(self):
        with ExitStack() as stack:
            self.folder = Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix="kafka-", dir=servers.parent_folder))
            )
            stack.callback(self.kill)
            self._configure()
            self._format(base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("="))
            self.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _configure(self):
        self.ports = {name: ports.reserve() for name in ("CONTROLLER", "PLAINTEXT", "SSL", "SASL_SSL")}
        self.port = self.ports["PLAINTEXT"]
        self.address = f"127.0.0.1:{self.port}"
        self.cert, self.key = self.folder / "cert.pem", self.folder / "key.pem"
        request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
        subprocess.run([*request.split(), "-keyout", self.key, "-out", self.cert], check=True, capture_output=True)
        (self.folder / "broker.pem").write_text(self.key.read_text() + self.cert.read_text())
        listeners = ",".join(f"{name}://127.0.0.1:{port}" for name, port in self.ports.items())
        fields = {"user": USER, "password": PASSWORD, "login": "org.apache.kafka.common.security", **self.ports}
        self._settings = self.folder / "server.properties"
        self._settings.write_text(_SETTINGS.format(folder=self.folder, listeners=listeners, **fields))

    def _format(self, cluster):
        self.java("kafka.tools.StorageTool", "format", f"--cluster-id={cluster}", "-c", self._settings)

    def java(self, *arguments, input=""):
        """Runs one of Kafka's own tools, and returns its output."""
        done = subprocess.run([*self._java, *arguments], input=input, capture_output=True, encoding="utf-8")
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def _launch(self, *overrides):
        log = self.folder / "broker.log"
        with log.open("ab") as out:
            command = [*self._java, "kafka.Kafka", self._settings, *(f"--override={each}" for each in overrides)]
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=out)
        return log

    def _notice_death(self):
        """The controller runs alone until it has fenced the dead broker, as one on another machine would have.

        Otherwise the broker takes up half-ended transactions just before its partitions lose their leader, and Kafka
        4.3 then drops their outcomes. docs/kafka.md has that fault under "Hanging transactions".
        """
        metadata = self.folder / "data" / "__cluster_metadata-0" / f"{0:020}.log"
        size = metadata.stat().st_size
        listener = f"listeners=CONTROLLER://127.0.0.1:{self.ports['CONTROLLER']}"
        log = self._launch("process.roles=controller", listener, "broker.session.timeout.ms=600")
        wait_for(lambda: _FENCED.search(metadata.read_bytes(), size), log.read_text)
        self.kill()

    def start(self):
        if self._process:
            self._notice_death()
        log = self._launch()
        self.admin = AdminClient(self.client())

        def serves():
            assert self._process.poll() is None, log.read_text()
            try:
                return self.admin.list_topics(timeout=0.5).brokers
            except KafkaException:
                return False

        wait_for(serves, log.read_text, 120)

    def kill(self):
        self.admin = None
        if self._process:
            self._process.kill()
            self._process.wait()

    def client(self):
        return {"bootstrap.servers": self.address, "log_level": 0, "reconnect.backoff.max.ms": 300}

    def new_name(self):
        return f"n{next(_numbers):03}"

    def topics(self, prefix):
        """The number of partitions of each."""
        found = self.admin.list_topics(timeout=30).topics
        return {name: len(topic.partitions) for name, topic in found.items() if name.startswith(prefix)}

    def settings(self, topic):
        """Those that the topic has itself, and not from the broker's defaults."""
        (answer,) = self.admin.describe_configs([ConfigResource(ResourceType.TOPIC, topic)]).values()
        own = ConfigSource.DYNAMIC_TOPIC_CONFIG.value
        return {key: entry.value for key, entry in answer.result(30).items() if entry.source == own}

    def _ends(self, places):
        """None while a partition has no leader yet, or is changing it."""
        latest = dict.fromkeys(places, OffsetSpec.latest())
        answers = self.admin.list_offsets(latest, isolation_level=IsolationLevel.READ_UNCOMMITTED, request_timeout=2)
        try:
            return {(place.topic, place.partition): answer.result(30).offset for place, answer in answers.items()}
        except KafkaException as error:
            if error.args[0].code() not in _NO_LEADER_YET:
                raise
            with suppress(KafkaException):
                self.admin.list_topics(timeout=2)
            return None

    def read(self, prefix):
        """All that is committed to the topics that begin so, in the order of topic, partition and offset."""
        places = [TopicPartition(name, at, 0) for name, count in self.topics(prefix).items() for at in range(count)]
        if not places:
            return []
        ends = wait_for(lambda: self._ends(places), lambda: f"the leaders of {places}")
        settings = {"group.id": "test", "enable.auto.commit": False, "enable.partition.eof": True}
        settings |= {"isolation.level": "read_committed", "fetch.wait.max.ms": 10}
        messages = []

        def done():
            while ends and (message := consumer.poll(0.05)) is not None:
                place = (message.topic(), message.partition())
                if not message.error():
                    messages.append(message)
                elif message.error().code() != KafkaError._PARTITION_EOF:
                    raise KafkaException(message.error())
                elif message.offset() >= ends.get(place, 0):
                    ends.pop(place, None)
            return not ends

        with closing(Consumer(self.client() | settings)) as consumer:
            consumer.assign(places)
            wait_for(done, lambda: f"open transactions in {ends}", 30)
        return sorted(messages, key=lambda message: (message.topic(), message.partition(), message.offset()))

    def events(self, prefix):
        return [json.loads(message.value()) for message in self.read(prefix)]


class Trio(Broker):
    """Three nodes, each a broker and a controller. Internal topics have three replicas, and a write needs two."""

    def _configure(self):
        self._nodes = {number: Broker() for number in (1, 2, 3)}
        listening = {number: (ports.reserve(), ports.reserve()) for number in self._nodes}
        self.address = ",".join(f"127.0.0.1:{port}" for port, _ in listening.values())
        voters = ",".join(f"{number}@127.0.0.1:{port}" for number, (_, port) in listening.items())
        for number, node in self._nodes.items():
            (folder := self.folder / str(number)).mkdir()
            node.folder, node._settings = folder, folder / "server.properties"
            node._settings.write_text(_TRIO.format(*listening[number], number=number, folder=folder, voters=voters))

    def _format(self, cluster):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda node: node._format(cluster), self._nodes.values()))

    def start(self):
        logs = [node._launch() for node in self._nodes.values()]
        self.admin = AdminClient(self.client())

        def all_serve():
            assert all(node._process.poll() is None for node in self._nodes.values()), [*map(Path.read_text, logs)]
            with suppress(KafkaException):
                return len(self.admin.list_topics(timeout=0.5).brokers) == len(self._nodes)

        wait_for(all_serve, logs[0].read_text, 240)

    def kill(self):
        self.admin = None
        for node in self._nodes.values():
            node.kill()

    def kill_leader(self, topic):
        """Kills the node that leads the topic's first partition, for good."""
        self._nodes[self.admin.list_topics(timeout=30).topics[topic].partitions[0].leader].kill()


@functools.cache
def _shared():
    return servers.lasting.enter_context(Broker())


def shared():
    """A running broker that lasts as long as this pytest process."""
    if not (broker := _shared()).admin:
        broker.start()
    return broker
