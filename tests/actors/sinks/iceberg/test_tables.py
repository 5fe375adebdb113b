import shutil
from contextlib import suppress
from decimal import Decimal

import pytest

from tailrace.actors.sinks.arrow import commits
from tailrace.actors.sinks.iceberg import intents
from tailrace.actors.sinks.iceberg.url import IcebergUrl
from tailrace.actors.sinks.tables.state import WriterState
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.schema.table import Column
from tailrace.protocol.state.checkpoint import Checkpoint
from tailrace.protocol.tables.schema_diff import DestinationTable
from tests.actors.sinks.iceberg.lakes import ROWS, Killed, lake_at, writer_of
from tests.actors.sinks.sql.writers import schema
from tests.support.iceberg import Iceberg


def data_files(lake):
    return {task.file.file_path for task in lake.stored().scan().plan_files()}


def kill(*_):
    raise Killed


def test_renaming_widening_adding_and_dropping_columns_rewrites_no_file(lake):
    money = Column("", "decimal", length=5, scale=2)
    lake.create(
        schema(id="int", a="varchar", b="varchar", m=money, gone="int"),
        (1, "a", "b", "1.50", 9),
        (2, "", "", "0.00", 9),
    )
    before = data_files(lake)
    wider = schema("k", k="bigint", a="varchar", b="varchar", m=money._replace(length=30))
    lake.alter(wider, {"k": "id", "a": "b", "b": "a"})
    lake.alter(schema("k", gone="int", k="bigint", a="varchar", b="varchar", m=money._replace(length=30)))
    assert data_files(lake) == before
    lake.write("upsert", (5, 2, "x", "y", "2.00"))
    assert lake.read() == [(5, 2, "x", "y", Decimal("2.00")), (None, 1, "b", "a", Decimal("1.50"))]
    assert lake.stored().schema().identifier_field_names() == {"k"}


def test_a_rewrite_is_one_snapshot_of_the_same_table_which_keeps_its_properties(lake):
    lake.create(schema(id="int", v="int"), (1, 10), (2, 20))
    lake.stored().transaction().set_properties(owner="me").commit_transaction()
    earlier = lake.stored()
    lake.alter(schema(id="int", v="varchar", n="int"), n=7)
    assert lake.read() == [(1, "10", 7), (2, "20", 7)]
    lake.replace(schema("v", v="varchar"), ("x",))
    table = lake.stored()
    assert lake.read() == [("x",)]
    assert len(table.snapshots()) == len(earlier.snapshots()) + 2
    assert (table.metadata.table_uuid, table.properties["owner"]) == (earlier.metadata.table_uuid, "me")
    assert [path.name for path in (lake.replica.folder / "public").iterdir()] == ["t"]


def test_every_intent_is_harmless_when_it_is_applied_again_at_any_later_time(lake):
    seen, writer, t, u = [], lake.writer, ("public", "t"), ("public", "u")

    def state():
        return {name: (lake.stored(name).metadata_location) for name in lake.replica.tables("public")}

    def schema_change(method, *names):
        return lambda: (method(*names), lake.commit())

    for step in (
        lambda: lake.create(ROWS),
        lambda: lake.write("upsert", (1, "a"), (2, "a")),
        lambda: lake.write("upsert", (1, "b")),
        schema_change(writer.rename_table, t, u),
        schema_change(writer.rename_table, u, t),
        lambda: lake.alter(schema(id="int")),
        lambda: lake.replace(ROWS, (3, "c")),
        schema_change(writer.drop_table, t),
        lambda: lake.create(ROWS, (4, "d")),
    ):
        with lake.before_apply(seen.append):
            step()
        before = state()
        for intent in seen:
            writer.apply(intent)
        assert state() == before
    assert {intent["action"] for intent in seen} == {"replace", "changes", "rename", "alter", "drop"}
    assert lake.read() == [(4, "d")]


def test_another_engine_may_compact_at_each_moment_of_a_commit(lake, monkeypatch):
    def compact(*_):
        table = lake.stored()
        table.overwrite(table.scan().to_arrow().sort_by([("id", "descending")]))

    def commit_late(*arguments, **options):
        monkeypatch.undo()
        compact()
        intents.commit_changes(*arguments, **options)

    lake.create(ROWS, *((n, "old") for n in range(6)))
    lake.change([(0, "new")], [(1,)])
    monkeypatch.setattr(intents, "commit_changes", commit_late)
    with lake.before_apply(compact):
        lake.commit()
    assert lake.read() == [(0, "new"), *((n, "old") for n in range(2, 6))]


def test_the_next_writer_finishes_a_commit_after_a_kill_and_reports_a_file_that_is_gone(lake):
    lake.create(ROWS, (1, "old"))
    lake.change([(1, "new")])
    with lake.before_apply(kill), suppress(Killed):
        lake.commit()
    assert lake.read() == [(1, "old")]
    (keys,) = lake.replica.folder.rglob("*.keys")
    away = keys.rename(keys.with_suffix(".away"))
    with pytest.raises(TailraceError, match=keys.name) as raised:
        lake.reopen()
    assert raised.value.code == "iceberg.missing_file"
    away.rename(keys)
    lake.reopen()
    assert lake.read() == [(1, "new")]


def test_a_stream_that_finishes_the_schema_change_of_another_keeps_its_own_rows(lake, monkeypatch):
    monkeypatch.setattr(commits, "_PATIENCE", 0)
    lake.create(ROWS, (1, "a"))
    with writer_of(lake.replica.url, "eu") as other:
        other.open(write=True)
        assert other.commit(WriterState(first := Checkpoint("eu", 0)), None)
        other.upsert(lake.table, lake.encode([(2, "b")]))
        prepare = other.prepare_changes

        def prepare_and_fall_behind(*arguments):
            intent = prepare(*arguments)
            monkeypatch.setattr(lake.writer, "prepare_alter", kill)
            with suppress(Killed):
                lake.alter(schema(id="int", v="varchar", n="int"))
            return intent

        other.prepare_changes = prepare_and_fall_behind
        assert other.commit(WriterState(Checkpoint("eu", 1)), first)
    assert lake.read() == [(1, "a", None), (2, "b", None)]


def test_a_table_can_be_created_with_its_rows(lake):
    table = DestinationTable(("public", "t"), ROWS)
    intent = lake.writer.prepare_replace(table, iter([lake.writer._arrow(table, lake.encode([(1, "a")], table))]))
    assert lake.replica.tables("public") == set()
    lake.writer.apply(intent)
    assert lake.read() == [(1, "a")]


def test_any_names_stay_inside_the_folder_and_apart(tmp_path):
    folder = tmp_path / "a %41;é"
    folder.mkdir()
    replica = Iceberg(folder)
    replica.url = replica.url.replace("%", "%25")
    columns = dict.fromkeys(("a.b", "a b", "a_x20b", "1", "é`", "file", "earlier", "key1", "_deleted"), "int")
    with lake_at(replica) as lake:
        names = [
            lake.writer.name_for(*each) for each in [("a.b", "c"), ("a", "b.c"), (" a", "../../x?#%2F"), ("a", "B.c")]
        ]
        for number, name in enumerate(names):
            lake.table = DestinationTable(name, schema("a.b file", **columns))
            lake.writer.create_table(lake.table)
            lake.commit()
            lake.write("upsert", tuple(range(9)), tuple(range(10, 19)))
            lake.write("upsert", row := (*range(8), number))
            expected = [dict(zip(columns, each, strict=True)) for each in (row, range(10, 19))]
            assert replica.arrow(*name).sort_by("file").to_pylist() == expected
    assert [name[0] for name in names] == ["a_x2Eb", "a", "_x20a", "a"]
    assert len(list(folder.glob("lake/*/*/data"))) == 4


def test_a_new_table_does_not_share_the_folder_of_a_renamed_one(lake):
    lake.create(ROWS, (1, "a"))
    lake.writer.rename_table(("public", "t"), ("public", "u"))
    lake.commit()
    lake.create(ROWS, (2, "b"))
    assert lake.stored("t").location() != lake.stored("u").location()
    assert (lake.read("u"), lake.read("t")) == ([(1, "a")], [(2, "b")])


def test_reading_creates_nothing_and_a_folder_that_cannot_be_used_is_refused(lake, tmp_path):
    def code_of(folder):
        with writer_of(f"iceberg://{folder}") as writer, pytest.raises(TailraceError) as raised:
            writer.open(write=True)
        return raised.value.code

    with writer_of(f"iceberg://{tmp_path}/new") as writer:
        assert writer.open(write=True) == WriterState()
        assert not writer.has_table(("a", "b"))
    assert not (tmp_path / "new").exists()
    copy = shutil.copytree(lake.replica.folder, tmp_path / "copy")
    assert code_of(copy) == "iceberg.copied_folder"
    shutil.rmtree(lake.replica.folder)
    assert code_of(copy) == "iceberg.missing_file"
    assert code_of(copy / "catalog.db") == code_of(tmp_path / "typo/lake") == "file.no_folder"
    assert not (tmp_path / "typo").exists()
    (copy / "catalog.db").write_text("not a database" * 100)
    assert code_of(copy) == "iceberg.failed"


@pytest.mark.parametrize(
    "url",
    [
        *("iceberg://", "iceberg:///", "iceberg://name/path", "iceberg://host:8181", "iceberg://me:s3cret@name"),
        *("iceberg:///a%23b", "iceberg:///a%00", "iceberg://x?deletes=equality", "iceberg://x?expire-after=soon"),
        *("iceberg://x?namespace={table}", "iceberg://x?token=s3cret", "iceberg://x?commit-every=x"),
    ],
)
def test_a_wrong_url_is_refused_without_its_secrets(url):
    with pytest.raises(UsageError) as raised:
        IcebergUrl.parse(url)
    assert "s3cret" not in str(raised.value)


def test_a_url_names_an_absolute_folder_a_relative_one_or_a_catalog(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    urls = ("iceberg:///var/lake/?deletes=rewrite", "iceberg://./lake", "iceberg://prod?namespace=raw")
    names = ["iceberg:///var/lake", f"iceberg://{tmp_path}/lake", "iceberg://prod?namespace=raw"]
    assert [str(IcebergUrl.parse(url)) for url in urls] == names
