import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.expressions import EqualTo
from pyiceberg.manifest import DataFile, DataFileContent
from pyiceberg.typedef import Record

from tailrace.actors.sinks.arrow import changes
from tailrace.actors.sinks.iceberg import files, maintenance, merge, positions, snapshots
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Column
from tests.actors.sinks.iceberg.lakes import ROWS, lake_at
from tests.actors.sinks.sql.writers import schema


def on_disk(lake):
    return {f"file://{path}" for path in (lake.replica.folder / "public/t").rglob("*") if path.is_file()}


def in_use(table):
    used = {table.metadata_location, *(entry.metadata_file for entry in table.metadata.metadata_log)}
    for snapshot in table.snapshots():
        used.add(snapshot.manifest_list)
        for manifest in snapshot.manifests(table.io):
            entries = manifest.fetch_manifest_entry(table.io)
            used |= {manifest.manifest_path, *(entry.data_file.file_path for entry in entries)}
    return used


@pytest.mark.parametrize(
    "lake", ["expire-after=0s", pytest.param("expire-after=0s&deletes=rewrite", marks=pytest.mark.slow)], indirect=True
)
def test_random_changes_in_many_pieces_and_files_leave_exactly_the_rows_and_no_unused_file(lake, monkeypatch):
    monkeypatch.setattr(changes, "_PIECE_BYTES", 1)
    monkeypatch.setattr(merge, "_LOOKUP_BYTES", 1)
    monkeypatch.setattr(files, "_GROUP_BYTES", 2000)
    monkeypatch.setattr(files, "TARGET_FILE_BYTES", 500)
    chance, model, delete_files = random.Random(1), {}, 0
    lake.create(schema("a b", a="varchar", b="int", v="int"))
    for round in range(8):
        for piece in range(5):
            keys = sorted({(chance.choice("xyé"), chance.randrange(round * 5, 30 + round * 5)) for _ in range(20)})
            gone = chance.sample(keys, 4)
            lake.change([(*key, round * 10 + piece) for key in keys], gone)
            model |= dict.fromkeys(keys, round * 10 + piece)
            model = {key: value for key, value in model.items() if key not in gone}
        lake.commit()
        assert lake.read() == lake.rows() == sorted(((*key, value) for key, value in model.items()), key=repr)
        assert lake.count("records") - lake.count("position-deletes") == len(model)
        assert lake.count("delete-files") <= lake.count("data-files")
        delete_files += lake.count("delete-files")
    assert bool(delete_files) != lake.writer._url.rewrites
    assert len(lake.stored().snapshots()) == 1
    assert on_disk(lake) == in_use(lake.stored())


KEYS = {
    "bigint": (Column("", "bigint", unsigned=True), [0, 127, 128, 2**63, 2**64 - 2, 2**64 - 1]),
    "small": (Column("", "decimal", length=5, scale=2), ["-999.99", "-1.28", "-0.01", "0.00", "1.28", "999.99"]),
    "wide": (
        Column("", "decimal", length=40, scale=1),
        [f"{sign}{'9' * 36}{n}.5" for sign in ("-", "") for n in "123"],
    ),
    "text": ("varchar", ["", "a", "a" * 70, "a" * 5000, "é", "\U0010ffff"]),
    "bytes": ("varbinary", [b"", b"\0", b"\x7f", b"\x80", b"\xff", b"\xff\xff"]),
    "date": ("date", ["0001-01-01", "1000-01-01", "1969-12-31", "1970-01-01", "2024-02-29", "9999-12-31"]),
    "time": (Column("", "time", scale=0), ["00:00:00", "00:00:01", "01:00:00", "12:00:00", "13:00:00", "23:59:59"]),
    "stamp": (Column("", "timestamp", scale=0), [f"{year}-01-01T00:00:01Z" for year in range(1970, 2030, 10)]),
    "double": ("double", [-1e308, -1.5, 0.0, 5e-324, 1.5, 1e308]),
}


@pytest.mark.parametrize("kind", KEYS)
def test_the_bounds_of_files_hide_no_row_from_an_update_or_a_reader(lake, kind):
    type, keys = KEYS[kind]
    lake.create(schema(id=type, v="int"), *((key, 0) for key in keys[:3]))
    lake.write("upsert", *((key, 0) for key in keys[3:]))
    lake.write("upsert", (keys[1], 1), (keys[5], 1))
    lake.write("upsert", (keys[0], 2), (keys[4], 2))
    assert lake.rows() == sorted(zip(keys, [2, 1, 0, 0, 2, 1], strict=True), key=repr)
    for key, value in lake.read():
        assert lake.stored().scan(EqualTo("id", key)).to_arrow()["v"].to_pylist() == [value]


def test_a_change_reads_only_the_files_that_may_have_its_keys(lake, monkeypatch):
    lake.create(ROWS)
    for start in (0, 10, 20):
        lake.write("upsert", *((start + n, "old") for n in range(5)))
    read, read_file = [], merge.read_file
    monkeypatch.setattr(merge, "read_file", lambda io, path, *rest: read.append(path) or read_file(io, path, *rest))
    lake.write("upsert", (7, "new"), (12, "new"), (30, "new"))
    assert sum(path.endswith(".parquet") for path in read) == 1
    assert len(lake.read()) == 17


def test_small_files_are_compacted_and_young_snapshots_stay_up_to_a_limit(lake, monkeypatch):
    monkeypatch.setattr(maintenance, "MAX_SNAPSHOTS", 12)
    lake.create(ROWS, (0, "old"), (100, "old"))
    first = lake.stored().current_snapshot().snapshot_id
    for n in range(9):
        lake.write("upsert", (n, "new"))
    assert (lake.count("data-files"), lake.count("delete-files")) == (1, 0)
    assert lake.stored().current_snapshot().summary.operation.value == "replace"
    assert lake.stored().scan(snapshot_id=first).to_arrow()["v"].to_pylist() == ["old", "old"]
    for n in range(9, 24):
        lake.write("upsert", (n, "new"))
    assert 12 < len(lake.stored().snapshots()) < 20
    assert lake.read() == sorted([(100, "old"), *((n, "new") for n in range(24))], key=repr)


@pytest.mark.parametrize("lake", ["expire-after=0s"], indirect=True)
def test_expiry_leaves_tagged_snapshots_and_those_of_other_engines_readable(lake):
    lake.create(ROWS, (1, "tagged"))
    lake.stored().manage_snapshots().create_tag(lake.stored().current_snapshot().snapshot_id, "audit").commit()
    lake.write("upsert", (1, "compacted"))
    table = lake.stored()
    table.overwrite(table.scan().to_arrow())
    theirs = table.current_snapshot().snapshot_id
    for value in "abc":
        lake.write("upsert", (1, value))
    table = lake.stored()
    found = [
        table.scan(snapshot_id=id).to_arrow()["v"].to_pylist() for id in (table.refs()["audit"].snapshot_id, theirs)
    ]
    assert found == [["tagged"], ["compacted"]]
    assert lake.read() == [(1, "c")]
    assert on_disk(lake) == in_use(table)


def test_rows_are_found_in_the_partitions_that_another_engine_has_made(lake):
    lake.create(ROWS, *((n, "ab"[n % 2]) for n in range(8)))
    with lake.stored().update_spec() as spec:
        spec.add_identity("v")
    table = lake.stored()
    table.overwrite(table.scan().to_arrow())
    lake.change([(0, "b"), (9, "c")], [(1,)])
    lake.commit()
    assert lake.read() == lake.rows() == [(0, "b"), *((n, "ab"[n % 2]) for n in range(2, 8)), (9, "c")]
    assert lake.count("delete-files") == 2
    with pytest.raises(TailraceError, match=r"public\.t\.v .* partitioned") as raised:
        lake.alter(schema(id="int"))
    assert raised.value.code == "table.dependent_object"


def test_a_column_that_a_user_has_added_is_null_in_new_rows_and_outlasts_an_alter(lake):
    lake.create(ROWS, (1, "a"))
    with lake.stored().update_schema() as update:
        update.union_by_name(pa.schema([("tags", pa.list_(pa.string()))]))
    lake.write("upsert", (2, "b"))
    lake.alter(schema(id="int", v="varchar", n="int"))
    assert lake.read() == [(1, "a", None, None), (2, "b", None, None)]
    with lake.stored().update_schema() as update:
        update.delete_column("v")
    with pytest.raises(TailraceError, match="it has no column v") as raised:
        lake.write("upsert", (3, "c", 1))
    assert raised.value.code == "iceberg.foreign_change"


def add_delete_file(lake, content, rows):
    """Commits a delete file as another engine may write it: without bounds, and for several data files."""
    table, step = lake.stored(), files.StepFiles(lake.stored(), "another engine")
    location = f"{table.location()}/data/theirs-{step.step}.parquet"
    pq.write_table(rows, location.removeprefix("file://"))
    sizes = {"record_count": len(rows), "file_size_in_bytes": len(table.io.new_input(location))}
    file = DataFile.from_args(content=content, file_path=location, file_format="PARQUET", partition=Record(), **sizes)
    file.spec_id = 0
    snapshots.commit_files(snapshots.TableContents(table), step, [file])


def test_a_delete_file_for_several_data_files_stays_until_none_needs_it(lake):
    lake.create(ROWS, *((n, "old") for n in range(5)))
    lake.write("upsert", *((n, "old") for n in range(5, 10)))
    paths = sorted(task.file.file_path for task in lake.stored().scan().plan_files())
    rows = pa.table([paths, [0, 0]], schema=files.file_schema([positions._PATH, positions._POSITION]))
    add_delete_file(lake, DataFileContent.POSITION_DELETES, rows)
    lake.write("upsert", (1, "new"))
    assert lake.rows() == lake.read() == [(n, "new" if n == 1 else "old") for n in (1, 2, 3, 4, 6, 7, 8, 9)]
    with lake_at(lake.replica, "deletes=rewrite") as rewriting:
        rewriting.table, before = lake.table, lake.read()
        rewriting.write("upsert", (99, "new"))
        assert (lake.read(), lake.count("delete-files")) == ([*before, (99, "new")], 0)


def test_equality_deletes_are_refused_until_the_table_is_dropped(lake):
    lake.create(ROWS, (1, "a"))
    add_delete_file(lake, DataFileContent.EQUALITY_DELETES, pa.table({"id": [1]}))
    with pytest.raises(TailraceError, match="it has equality deletes") as raised:
        lake.write("upsert", (2, "b"))
    assert raised.value.code == "iceberg.foreign_change"
    schema = lake.stored().schema()
    lake.replica.catalog.drop_table("public.t")
    lake.reopen()
    assert not lake.writer.has_table(lake.table.name)
    lake.replica.catalog.create_table("public.t", schema, f"file://{lake.replica.folder}/theirs")
    with pytest.raises(TailraceError, match="it lacks the property"):
        lake.write("upsert", (2, "b"))
