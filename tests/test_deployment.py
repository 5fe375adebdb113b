"""The Dockerfile and the Kubernetes manifests, as far as they can be checked without a container engine."""

import re
import tomllib
from pathlib import Path

import pytest
import yaml

from tailrace.actors.supervisor.shutdown import TIMEOUTS
from tests import test_packaging
from tests.actors.metrics.test_server import TOKEN, get
from tests.support import ports, postgres

ROOT = Path(__file__).parent.parent
MANIFESTS = ROOT / "ops/kubernetes"
DOCKERFILE = (ROOT / "Dockerfile").read_text()
SETTINGS = (MANIFESTS / "tailrace.toml").read_text()
POD = yaml.safe_load((MANIFESTS / "deployment.yaml").read_text())["spec"]["template"]["spec"]
(CONTAINER,) = POD["containers"]
MOUNTS = {mount["name"]: mount["mountPath"] for mount in CONTAINER["volumeMounts"]}
PROBES = [CONTAINER[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")]


def test_the_image_is_built_from_all_that_the_package_needs_and_with_every_destination():
    copied = {name for line in re.findall(r"^COPY (?!--)(.*) \S+$", DOCKERFILE, re.M) for name in line.split()}
    assert copied == {*test_packaging.SOURCES, *test_packaging.FILES} - {"bin"}
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    left_out = extras.keys() ^ set(re.search(r"^ARG EXTRAS=(.*)", DOCKERFILE, re.M)[1].split(","))
    assert left_out == {"all", "benchmark", "demo", "dev", "ray"}


def test_the_pod_agrees_with_the_image_the_settings_and_the_length_of_a_stop():
    assert f"\nUSER {POD['securityContext']['runAsUser']}:" in DOCKERFILE
    (port,) = CONTAINER["ports"]
    assert tomllib.loads(SETTINGS)["metrics"] == f"0.0.0.0:{port['containerPort']}"
    assert {probe["port"] for probe in PROBES} == {port["name"]}
    assert POD["terminationGracePeriodSeconds"] > sum(TIMEOUTS.values()) + 10


class Pods:
    """Runs with the manifest's arguments, variables and settings. Only the addresses and the mounts' paths differ."""

    def __init__(self, tailrace, source):
        self._tailrace, self._source, self.server = tailrace, source, postgres.shared()
        self.replica, self.state = self.server.database(), self.server.database()
        self.ports = {}
        for name in ("settings", "secrets"):
            (tailrace.folder / name).mkdir()
        secrets = {"source-password": "p@ss/#word", "metrics-token": TOKEN}
        secrets |= dict.fromkeys(("replica-password", "state-password"), postgres.PASSWORD)
        for name, secret in secrets.items():
            tailrace.write(f"secrets/{name}", secret)
        self.user = f"pod_{source.name}"
        source.sql(f"CREATE USER {self.user} IDENTIFIED BY 'p@ss/#word'", f"GRANT ALL ON *.* TO {self.user}")

    def start(self, state_port=None):
        port = ports.reserve()
        settings = SETTINGS.replace(MOUNTS["secrets"], "secrets").replace("0.0.0.0:9464", f"127.0.0.1:{port}")
        for written, local in {
            "mysql://tailrace:": f"mysql://{self.user}:",
            "postgresql://tailrace:": "postgresql://postgres:",
            "mysql.example.com:3306/shop": f"127.0.0.1:{self._source.server.port}/{self._source.name}",
            "replica.example.com:5432/replica": f"127.0.0.1:{self.server.port}/{self.replica}",
            "state.example.com:5432/tailrace": f"127.0.0.1:{state_port or self.server.port}/{self.state}",
        }.items():
            settings = settings.replace(written, local)
        assert "example.com" not in settings
        assert "0.0.0.0" not in settings
        (folder := self._tailrace.folder / f"settings/{port}").mkdir()
        (folder / "tailrace.toml").write_text(settings)
        env = {each["name"]: each["value"].replace(MOUNTS["settings"], str(folder)) for each in CONTAINER["env"]}
        command, *arguments = CONTAINER["args"]
        assert command == "run"
        pod = self._tailrace.start(*arguments, env=env, wait=False)
        self.ports[pod] = port
        return pod

    def probes(self, pod):
        """The status of each probe, which has no token."""
        try:
            return [get(self.ports[pod], probe["path"], None)[0] for probe in PROBES]
        except OSError:
            return None

    def metric(self, pod, name):
        found = re.search(rf"^tailrace_{name} (.*)", get(self.ports[pod], "/metrics")[1], re.M)
        return found and float(found[1])

    def rows(self):
        table = f"{self._source.name}.t"
        exists = self.server.sql(self.replica, f"SELECT to_regclass('{table}')") != [(None,)]
        return self.server.sql(self.replica, f"SELECT id FROM {table} ORDER BY id") if exists else []


@pytest.mark.slow
def test_a_rolling_update_waits_for_a_standby_that_can_take_over_and_loses_nothing(shop, tailrace):
    pods = Pods(tailrace, shop)
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    old = pods.start()
    old.wait_for(lambda: pods.rows() == [(1,)] and pods.probes(old) == [200] * 3)

    cut_off = pods.start(state_port=ports.reserve())
    cut_off.wait_for(lambda: pods.probes(cut_off) == [200, 200, 503])
    cut_off.wait_for(lambda: pods.metric(cut_off, "state_connected") == 0)
    cut_off.stop()
    assert "available again" not in cut_off.log

    new = pods.start()
    new.wait_for(lambda: pods.probes(new) == [200] * 3)
    assert (pods.metric(old, "holder"), pods.metric(new, "holder"), pods.metric(new, "standbys")) == (1, 0, 1)
    assert pods.metric(new, "source_connected") is None  # or else a standby would raise an alert
    old.stop()
    shop.sql("INSERT INTO t VALUES (2, 'b')")
    new.wait_for(lambda: pods.rows() == [(1,), (2,)] and pods.metric(new, "holder") == 1)
    new.stop()
    assert not re.search(f"p(@|%40)ss|{postgres.PASSWORD}|{TOKEN}", old.log + cut_off.log + new.log)
    assert not (tailrace.folder / ".tailrace").exists()  # The pod's working folder is read-only.
    shop.sql(f"DROP USER {pods.user}")
