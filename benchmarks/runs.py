"""One tool's run over one workload, measured and checked."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg

from benchmarks import checks, peers
from benchmarks.measure import Cost, measure
from tests.support import debezium

ROOT = Path(__file__).parent.parent


@contextmanager
def scratch():
    """On the clone's disk, since /tmp may be memory, where a sync costs nothing."""
    (parent := ROOT / "build").mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="run-", dir=parent))
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


def launch(folder, *arguments, **options):
    settings = {name: value for name, value in os.environ.items() if not name.startswith("TAILRACE_")}
    command = [Path(sys.executable).with_name("tailrace"), "run", *map(str, arguments)]
    with (ROOT / "build/tailrace.log").open("wb") as log:
        return subprocess.Popen(command, cwd=folder, env=settings, stderr=log, **options)


def to_the_end(folder, workload, *arguments, snapshot):
    start = () if snapshot else ("--from", workload.start)
    return measure(lambda: launch(folder, workload.db.url, *start, "--until-end", *arguments))


def _check_file(path, workload, snapshot):
    with path.open("rb") as lines:
        checks.envelopes(lines, workload, snapshot=snapshot)


def to_file(workload, *, snapshot=False, edited=False, counted=False, new_state=None):
    """`new_state` returns the URL of an empty state database."""
    with scratch() as folder:
        shutil.copy(Path(__file__).with_name("handlers.py"), folder)
        handler = ("--handler", "handlers:EditEveryRow") if edited else ()
        state = ("--state", new_state(), "--shared-disk") if new_state else ()
        cost = to_the_end(folder, workload, "--format", "debezium", "--to", "out", *handler, *state, snapshot=snapshot)
        if counted:
            checks.line_count(folder / "out", workload)
        else:
            _check_file(folder / "out", workload, snapshot)
        with (folder / "out").open("rb") as lines:
            checks.require(not edited or all(b"@example" not in line for line in lines), "a row was not edited")
    return cost


def to_kafka(workload, broker, registry=None):
    """With a registry, the messages are Avro."""
    name = broker.new_name()
    with scratch() as folder:
        to = f"kafka://{broker.address}/{name}?format=debezium&topic.prefix={name}"
        to += f"&serializer=avro&schema.registry.url={registry.url}" if registry else ""
        cost = to_the_end(folder, workload, "--to", to, snapshot=False)
    values = (message.value() for message in broker.read(f"{name}."))
    checks.envelopes(values, workload, decode=registry and registry.decode)
    return cost


def to_postgres(workload, postgres, database, *, snapshot=False):
    with scratch() as folder:
        cost = to_the_end(folder, workload, "--to", postgres.url(database), snapshot=snapshot)
    rows = postgres.sql(database, f"SELECT id, quantity FROM {workload.db.name}.orders")
    checks.require(dict(rows) == dict(workload.db.sql("SELECT id, quantity FROM orders")), "the destination differs")
    return cost


def bare_copy(workload, postgres, database):
    """Loads the rows that Tailrace delivered from memory into a new table with the same primary key."""
    table = f"{workload.db.name}.orders"
    with psycopg.connect(postgres.url(database), autocommit=True) as connection, connection.cursor() as cursor:
        with cursor.copy(f"COPY {table} TO STDOUT") as copy:
            text = b"".join(copy)
        cursor.execute(f"CREATE TABLE bare (LIKE {table} INCLUDING ALL); CHECKPOINT")
        began = time.monotonic()
        with cursor.copy("COPY bare FROM STDIN") as copy:
            copy.write(text)
        seconds = time.monotonic() - began
        checks.require(cursor.rowcount == workload.changes, "COPY did not take every row")
        cursor.execute("DROP TABLE bare")
    return Cost(round(seconds, 2), 0, 0)


def by_debezium(workload, *, snapshot=False):
    with scratch() as folder:
        job = debezium.Job(workload.db.server, workload.db.name, folder / "out", None if snapshot else workload.start)
        cost = measure(lambda: debezium.start(job))
        _check_file(job.out, workload, snapshot)
    return cost


def by_peer(workload, name):
    with scratch() as folder:
        out = folder / "out"
        cost = measure(lambda: peers.launch(name, workload.db.server.port, workload.db.name, out, workload.start))
        if name != "the bare wire":
            checks.line_count(out, workload)
    return cost
