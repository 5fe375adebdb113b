"""One stream, read by real Canal, real Maxwell and Tailrace. What differs must be exactly the peers' known faults."""

import json
import re
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

from tests.protocol.formats.flat import messages
from tests.protocol.formats.keys import write_keys, write_pairs
from tests.protocol.formats.stored import stored_by
from tests.support import cases, cluster, flat_peers, servers

pytestmark = pytest.mark.peer

CASES = "binary bits charsets dates decimals existing-table floats integers json labels no-key times"
ZONE = "America/New_York"
SWITCHES = "ddl xoffset binlog_position server_id thread_id primary_keys primary_key_columns"
MAXWELL = {f"output_{name}": "true" for name in SWITCHES.split()}
SCRIPTS = {name.replace("-", "_"): cases.FOLDER / "values" / f"{name}.sql" for name in CASES.split()}
SCRIPTS["extra"] = Path(__file__).with_name("flat_peers.sql")
UUID = re.compile(rb"[0-9a-f]{8}-[-0-9a-f]{27}")

CANAL_FAULTS = {
    "it reads every character set as UTF-8": {"charsets": "l g w x", "existing_table": "l"},
    "it cuts the scale of a zero": {"decimals": "v f"},
    "it garbles times and bytes in a document": {"json": "j"},
}
MAXWELL_FAULTS = {
    "it shifts the bits of a BIT over 31 wide": {"bits": "w"},
    "it lacks five characters of latin1": {"charsets": "l"},
    "it zeroes partial dates and moves those of 1582": {"dates": "c"},
    "it keeps a label's doubled quote": {"existing_table": "e", "labels": "e"},
    "it gives 1900 for the year 0": {"integers": "y"},
    "it garbles times and bytes in a document": {"json": "j"},
    "it garbles a TIME that is negative or over a day": {"times": "z a b c"},
}


@pytest.fixture
def outputs(tmp_path):
    folder = tmp_path
    with servers.own("mysql57") as server, closing(cluster.Tailrace(folder)) as tailrace:
        server.sql("RESET MASTER")
        with flat_peers.maxwell(server, folder / "real-maxwell", MAXWELL) as wait:
            start = server.position()
            with closing(server.database("keyed_oddly")) as db:
                write_pairs(db)
            server.sql("FLUSH BINARY LOGS")  # Canal cannot look up that table, and reads only the newest file.
            with closing(server.database("keyed")) as db:
                write_keys(db, without="SET")  # Maxwell fails at such a key under output_primary_keys.
            for name, path in SCRIPTS.items():
                with closing(server.database(name)) as db:
                    db.sql(*(line for line in path.read_text().splitlines() if not line.startswith("--")))
            wait('"database-drop"')
            server.sql("INSERT INTO maxwell.bootstrap (database_name, table_name) VALUES ('decimals', 't')")
            wait("bootstrap-complete")
        flat_peers.canal(server, folder / "real-canal", ZONE)
        maxwell = "maxwell?" + "&".join(map("=".join, MAXWELL.items()))
        run = ("run", server.url, "--until-end", "--workers", 1, "--format", maxwell)
        canal = f"file:canal?format=canal&timezone={ZONE}"
        tailrace(*run, "--from", start, "--tables", "*.*,!maxwell.*", "--to", "maxwell", "--to", canal)
        tailrace(*run, "--tables", "decimals.t", "--state", "copy", "--to", "bootstrap")
        keyed = stored_by(tailrace, "keyed", server.url, "--from", start, "--tables", "keyed*.*", "--workers", 1)

    def read(name):
        found = [json.loads(line, parse_float=Decimal) for line in (folder / name).read_bytes().splitlines()]
        return [each for each in found if each["database"].strip("`") in (*SCRIPTS, "gone")]

    return read, keyed


def cells_of(faults):
    return {(db, name) for places in faults.values() for db, names in places.items() for name in names.split()}


def same(ours, real):
    """A double in a document may have other digits; Canal's documents are text, and must be spaced alike."""
    if isinstance(ours, str) and isinstance(real, str) and ours.startswith(("{", "[")):
        return ours.count(" ") == real.count(" ") and json.loads(ours) == json.loads(real)
    if isinstance(ours, dict | list):
        return json.loads(json.dumps(ours, default=float), parse_int=float) == json.loads(
            json.dumps(real, default=float), parse_int=float
        )
    return ours == real and str(ours) == str(real)


def odd_cells(db, ours, real):
    assert ours.keys() == real.keys()
    return {(db, name) for name in ours if not same(ours[name], real[name])}


def check_flat_messages(outputs):
    odd = set()
    ours = outputs("canal")
    real = [each for each in outputs("real-canal") if not each["sql"].startswith("OPTIMIZE")]
    assert len(ours) > 50
    for mine, theirs in zip(ours, real, strict=True):
        assert list(mine) == list(theirs)
        for field in ("data", "old"):
            for images in zip(mine.pop(field) or (), theirs.pop(field) or (), strict=True):
                odd |= odd_cells(mine["database"], *images)
        # Canal keeps the spelling of DDL that it has streamed, and the quotes around a database's name.
        types = theirs["mysqlType"]
        types = types and {name: text.lower().replace("boolean", "tinyint(1)") for name, text in types.items()}
        assert mine == theirs | {"mysqlType": types, "database": theirs["database"].strip("`")} | {
            name: mine[name] for name in ("id", "ts")
        }
    assert odd == cells_of(CANAL_FAULTS)


def check_maxwells_rows(outputs):
    odd = set()
    ours, real = ([each for each in outputs(name) if "-" not in each["type"]] for name in ("maxwell", "real-maxwell"))
    assert len(ours) > 50
    for mine, theirs in zip(ours, real, strict=True):
        assert list(mine) == list(theirs)
        for field in ("data", "old"):
            odd |= odd_cells(mine["database"], mine.pop(field, {}), theirs.pop(field, {}))
        assert mine == theirs
    assert odd == cells_of(MAXWELL_FAULTS)


def check_maxwells_ddl(outputs):
    """Tailrace gives neither the old definition nor the character set of a table or a database."""
    ours, real = ([each for each in outputs(name) if "sql" in each] for name in ("maxwell", "real-maxwell"))
    assert len(ours) > 30
    for mine, theirs in zip(ours, real, strict=True):
        for holder, field in (theirs, "old"), (theirs, "charset"), (theirs.get("def", {}), "charset"):
            holder.pop(field, None)
        for column in theirs.get("def", {}).get("columns", ()):
            if "enum-values" in column:
                column["enum-values"] = [label.replace("''", "'") for label in column["enum-values"]]
            if (theirs["database"], column["name"]) == ("integers", "z"):  # ZEROFILL implies UNSIGNED
                column["signed"] = False
        assert mine == theirs


def check_bootstrap(outputs):
    real = [each | {"ts": 0} for each in outputs("real-maxwell") if each["type"].startswith("bootstrap")]
    assert [each["type"].partition("-")[2] for each in real] == ["start", "insert", "insert", "insert", "complete"]
    assert [each | {"ts": 0} for each in outputs("bootstrap")] == real


def messages_of(format, batches):
    return [message for batch in batches for message in messages(format, batch)]


def partition_of(message):
    return message.partition_hash % flat_peers.PARTITIONS


def check_maxwells_keys_and_partitions(path, batches):
    """The key of DDL is a random UUID, and that of a row without a primary key holds one."""
    hashes, arrays, *partitions = zip(*(line.split(b"\t") for line in path.read_bytes().splitlines()), strict=True)
    assert len(hashes) > 100
    for form, real in (("hash", hashes), ("array", arrays)):
        format = f"maxwell?kafka_key_format={form}"
        ours = [UUID.sub(b"", message.key) for message in messages_of(format, batches)]
        assert ours == [UUID.sub(b"", key) for key in real if not UUID.fullmatch(key)]
        for by, numbers in zip(("primary_key", "table", "database"), partitions, strict=True):
            ours = messages_of(f"{format}&output_ddl=true&partition_hash=maxwell&producer_partition_by={by}", batches)
            assert list(map(partition_of, ours)) == list(map(int, numbers)), by


def check_canals_partitions(path, batches):
    """Canal misreads a key in latin1, and drops a digit of some decimals. Only such keys go elsewhere."""
    real = list(map(json.loads, path.read_text().splitlines()))
    assert len(real) > 90
    for at, (by, misread) in enumerate([("primary_key", {"k2", "k9"}), ("table", set())]):
        ours = messages_of(f"canal?timezone={ZONE}&partition_hash=canal&partition_by={by}", batches)
        pairs = zip((message for message in ours if message.db == "keyed"), real, strict=True)
        assert {message.table for message, theirs in pairs if partition_of(message) != theirs[at]} == misread


def test_the_output_equals_that_of_real_canal_and_real_maxwell(outputs, tmp_path):
    """One test, so that no second pytest process starts the peers again."""
    outputs, keyed = outputs
    check_flat_messages(outputs)
    check_maxwells_rows(outputs)
    check_maxwells_ddl(outputs)
    check_bootstrap(outputs)
    check_maxwells_keys_and_partitions(tmp_path / "real-maxwell.keys", keyed)
    check_canals_partitions(tmp_path / "real-canal.keys", keyed)
