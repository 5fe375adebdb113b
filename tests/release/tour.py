"""Runs clusters, and notes the names in all that they put out. The recorder and the tests take the same tour."""

import json
import os
import re
import signal
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families

from tests.release import examples
from tests.support import cluster, ports, servers
from tests.support.webhook import Receiver

_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}
_PROBE = """
import json
from tailrace import Sink

class Probe(Sink):
    def __init__(self, file_name):
        self.file_name = file_name

    def write(self, events):
        values = [("summary", events.summary), *((type(event).__name__, event) for event in events)]
        for row in events.rows():
            values += [("definition", row.definition), ("column", row.definition.columns[0])]
        values += [("outcome", event.outcome) for event in events if getattr(event, "outcome", None)]
        with open(self.file_name, "a") as file:
            for name, value in values:
                fields = [each for each in dir(value) if each[0] != "_" and not callable(getattr(value, each))]
                print(json.dumps({name: dict.fromkeys(fields)}), file=file)
"""


def fields(*documents, path="", found=None):
    """The JSON type at each path, such as `cursors[].name`. It is None if the value was always null."""
    found = {} if found is None else found
    for document in documents:
        if path:
            found[path] = found.get(path) or _TYPES.get(type(document))
        if isinstance(document, list):
            fields(*document, path=f"{path}[]", found=found)
        elif isinstance(document, dict):
            for key, value in document.items():
                fields(value, path=f"{path}.{key}" if path else key, found=found)
    return found


def address():
    """Nothing listens there, and nothing but this process's children can."""
    return f"127.0.0.1:{ports.reserve()}"


def status(tailrace, *arguments):
    return json.loads(tailrace("status", "--json", *arguments).stdout)


def page(address, headers):
    """The metrics that are served there."""
    with closing(HTTPConnection(address, timeout=60)) as connection:
        connection.request("GET", "/metrics", headers=headers)
        return connection.getresponse().read().decode()


@contextmanager
def background(tailrace, *arguments):
    """A command other than `run`, until the block ends."""
    options = {"cwd": tailrace.folder, "env": tailrace.env, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen([*cluster.COMMAND, *map(str, arguments)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def events(tailrace, db):
    """The fields of each format's lines, of Python's events, and of a log line in JSON."""
    db.sql("CREATE TABLE t (id BIGINT UNSIGNED PRIMARY KEY, v TEXT, total DECIMAL(8, 2))")
    start = db.server.position()
    db.sql("INSERT INTO t VALUES (1, 'a', 9.50), (2, 'b', 0)", "UPDATE t SET v = 'c'", "DELETE FROM t WHERE id = 1")
    db.sql("TRUNCATE t", "CREATE TABLE u (id INT PRIMARY KEY)", "ALTER TABLE u ADD v INT DEFAULT 1")
    tailrace.write("probe.py", _PROBE)
    to = [f"--to=file:{n}.jsonl?format={each.replace('?', '&')}" for n, each in enumerate(examples.FORMATS)]
    run = ("run", db.url, "--from", start, "--until-end", "--log-format", "json")
    done = tailrace(*run, *to, "--to", "probe:Probe?file-name=python.jsonl")
    found = {each: fields(*tailrace.events(f"{n}.jsonl")) for n, each in enumerate(examples.FORMATS)}
    return found | {"python": fields(*tailrace.events("python.jsonl")), "log": fields(*cluster.parsed(done.stderr))}


def destinations(tailrace, db):
    """Every example is taken: it gets the rows, or is tried again if it is down. Gives the names of the cursors."""
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, v TEXT)", "INSERT INTO t VALUES (1, 'a')")
    examples.write_files(tailrace, db.server)
    with Receiver() as receiver:
        places = {"DOWN": address(), "FREE": address(), "RECEIVER": f"127.0.0.1:{receiver.port}"}
        to = [re.sub("|".join(places), lambda found: places[found[0]], f"--to={url}") for url in examples.DESTINATIONS]
        run = tailrace.start(f"{db.url.replace('mysql:', 'mariadb:')}?{examples.SOURCE_OPTIONS}", *to, wait=False)

        def settled():
            cursors = (run.status() or {}).get("cursors", ())
            down = sum("DOWN" in url for url in examples.DESTINATIONS)
            return receiver.accepted and run.events() and sum("unavailable" in each for each in cursors) == down

        run.wait_for(settled, 150)
        names = " ".join(each["name"] for each in run.status()["cursors"])
        run.kill()
    for word, place in places.items():
        names = names.replace(place, word)
    return {"cursors": sorted(names.split()), "webhook headers": sorted(receiver.accepted[0].headers)}


def monitoring(tailrace, db, is_enough):
    """The status and metrics of a cluster with a snapshot, an outage, a remote worker and a restart; then stopped.

    Figures appear one by one, so it looks until `is_enough` holds for what it has found.
    """
    rows = ", ".join(f"({number})" for number in range(2000))
    db.sql("CREATE TABLE t (id INT PRIMARY KEY)", f"INSERT INTO t VALUES {rows}", "ANALYZE TABLE t")
    listen, metrics = f"tcp://{address()}", address()
    tailrace("keys", "far")
    run = tailrace.start(
        *(db.url, "--snapshot-rate", 4, "--consumer", "app", "--to", "out.jsonl"),
        *("--to", f"http://{address()}/#name=down", "--listen", listen, "--metrics", metrics, "--metrics-canal", "c"),
    )
    found = {"running": {}, "metrics": {}}

    def look():
        fields(status(tailrace), found=found["running"])
        for family in text_string_to_metric_families(page(metrics, {})):
            entry = found["metrics"].setdefault(family.name, {"type": family.type, "samples": []})
            samples = {f"{each.name} {label}".strip() for each in family.samples for label in ("", *each.labels)}
            entry["samples"] = sorted({*entry["samples"], *samples})
        return is_enough(found)

    os.kill(run.wait_for(lambda: run.pids("handler"))[0], signal.SIGKILL)
    with background(tailrace, "worker", "--join", listen, "--key", "tailrace-keys/far.key"):
        run.wait_for(look, 120)
    run.stop()
    return found | {"stopped": fields(status(tailrace))}


def _has_every_part(found):
    parts = "bottleneck.why snapshot.tables[].seconds_left cursors[].unavailable.error remote_workers[].pid lag_seconds"
    return all(map(found["running"].get, [*parts.split(), "totals.restarts", "totals.sink.file:out.jsonl.rows"]))


def record(folder):
    found = {}
    for visit, *arguments in ((events,), (destinations,), (monitoring, _has_every_part)):
        (own := folder / visit.__name__).mkdir()
        with closing(cluster.Tailrace(own)) as tailrace, closing(servers.shared().database()) as db:
            found[visit.__name__] = visit(tailrace, db, *arguments)
    found["monitoring"]["running"]["actors[].hook_seconds"] = None  # it has a value only by chance
    return found
