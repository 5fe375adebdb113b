"""The writer against a real server. Rows are read back with plain searches."""

import itertools
from contextlib import suppress

import pytest

from tailrace.actors.sinks.arrow import commits
from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.opensearch import documents
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.tables.schema_diff import DestinationTable
from tailrace.protocol.tables.values import RowSet
from tests.support.errors import raises

pytestmark = pytest.mark.slow

ID, N, NOTE = Column("id", "int"), Column("n", "int"), Column("note", "varchar", length=50)
T = Table("d", "t", (ID, N), ("id",))


class Killed(BaseException):
    pass


def move(stream, table, old, new):
    """An update with a partial image, which must not be applied twice."""
    stream.writer.update(table, RowSet([ID], [[old]]), RowSet([ID], [[new]]))


def intercept(monkeypatch, stream, action):
    """Calls `action` with each request's arguments, before the request is sent."""
    request = (connection := stream.writer._connection).request

    def intercepted(*arguments, **options):
        action(*arguments)
        return request(*arguments, **options)

    monkeypatch.setattr(connection, "request", intercepted)


def test_names_that_the_server_forbids_or_confuses_stay_apart(place):
    names = [("d", "T"), ("d", "t"), ("d.a", "b"), ("d", "a.b"), ("_D", 'a */\\?"<>|,#:+É'), ("d", "a%20"), ("d", "a ")]
    names += [("表" * 64, "表" * 63 + end) for end in "ab"]
    fields = ["a", "A", "a.b", "a%2Eb", ".", "_id", "_source", "_own", 'q"\\', "x*", "é 表"]
    columns, stream = tuple(Column(name, "int") for name in fields), place.open()
    tables = [stream.create(Table(*name, columns, ("_id",)), range(at, at + 11)) for at, name in enumerate(names)]
    for at, table in enumerate(tables):
        row = dict(zip(fields, range(at, at + 11), strict=True))
        assert place.server.rows(stream.writer.format_name(table.name)) == [row]
        for column in columns if not at else ():
            found = stream.writer.select_where(table, RowSet([column], [[row[column.name]]]), [column], 9)
            assert list(found) == [(row[column.name],)]
    assert place.server.rows(f"{place.prefix}.d.T")[0]["a"] == 0


def test_every_key_gets_an_id_of_its_own_by_which_it_is_found_and_deleted(place):
    texts = ["", " ", "a", "A", "a|b", "a%7Cb", "|", "1", "01", '"\\\n\0', "😀", "é" * 256, "é" * 257, "é" * 258, "~"]
    texts.append("~e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855")  # the id of the empty text
    a, b, data, stream = NOTE._replace(name="a"), NOTE._replace(name="b"), Column("a", "varbinary"), place.open()
    for name, columns, keys in (
        ("one", (a,), [(each,) for each in texts]),
        ("two", (a, b), list(itertools.product(texts, texts))),
        ("bytes", (data,), [(each,) for each in (b"", b"\0", b"\0\0", b"\xff" * 3, b"\xfb" * 3, b"x" * 3000)]),
    ):
        table = stream.create(Table("d", name, columns, tuple(each.name for each in columns)), *keys)
        assert len(place.rows(f"d.{name}")) == len(keys)
        assert sorted(stream.writer.select_where(table, stream.encode(table, keys), columns, 999)) == sorted(keys)
        stream.delete(table, *keys[1:])
        assert place.rows(f"d.{name}") == [("",) * len(columns)]
    stream.create(T._replace(key=("n", "id")), (1, -2))
    assert place.call("GET", "d.t/_doc/-2|1")["_source"] == {"id": 1, "n": -2}


def test_lookups_and_scans_see_all_rows_of_several_shards_that_are_never_refreshed(place, monkeypatch):
    monkeypatch.setattr(documents, "_REQUEST_BYTES", 50_000)
    place.template(settings={"refresh_interval": -1, "number_of_shards": 3, "max_result_window": 700})
    rows, stream = [(at, at % 7 or None, "é" * (at % 3 * 200)) for at in range(2500)], place.open()
    table = stream.create(T._replace(columns=(ID, N, NOTE._replace(type="text"))), *rows)
    for at, value in ((1, 3), (2, "é" * 400), (2, "")):
        match = RowSet([table.schema.columns[at]], [[value]])
        found = stream.writer.select_where(table, match, table.schema.columns, 9999)
        assert sorted(found) == [row for row in rows if row[at] == value]
    stream.delete(table, (0,))
    assert sorted(row for some in stream.writer.read_rows(table) for row in some) == rows[1:]
    stream.writer.close()
    assert place.call("GET", "d.t/_count")["count"] == 2499


def test_only_a_change_to_the_documents_needs_a_new_index_and_that_keeps_what_users_added(place):
    analysis = {"analyzer": {"without_a": {"type": "standard", "stopwords": ["a"]}}}
    own = {"note": {"type": "text", "analyzer": "without_a"}}
    place.template(settings={"analysis": analysis}, mappings={"properties": own}, aliases={f"{place.prefix}.all": {}})
    stream = place.open()
    table = stream.create(T._replace(columns=(ID, N, NOTE)), (1, 10, "a b"), (2, 20, "c"))
    first, wide = place.index(), (ID._replace(type="bigint"), N, NOTE._replace(length=99), Column("x", "date"))
    table = stream.alter(table, T._replace(columns=wide))
    assert place.index() == first
    assert place.server.fields(first)["x"]["type"] == "date"

    place.call("PUT", "d.t/_settings", {"refresh_interval": "7s", "number_of_replicas": 0})
    place.server.call("PUT", f"/{first}/_alias/{place.prefix}.second", {"filter": {"term": {"id": 2}}})
    added = {"id": {"type": "long", "fields": {"text": {"type": "keyword"}}}, "m": {"type": "alias", "path": "n"}}
    place.call("PUT", "d.t/_mapping", {"properties": added})
    apply, seen = stream.writer.apply, []
    stream.writer.apply = lambda intent: (seen.append((place.rows("d.*"), place.rows("all"))), apply(intent))
    before = place.rows()
    stream.alter(table, T._replace(columns=(ID, NOTE, Column("y", "int"))), y=5)
    assert seen == [(before, before)]
    assert place.index() != first and len(place.indexes()) == 2
    assert place.rows() == place.rows("all") == place.rows("d.t-*") == [(1, "a b", 5), (2, "c", 5)]
    assert place.rows("second") == [(2, "c", 5)]
    for query in ({"match": {"note": "a c"}}, {"term": {"id.text": "2"}}):
        assert [hit["_id"] for hit in place.server.hits(place.index(), query)] == ["2"]
    settings = place.call("GET", "d.t/_settings")[place.index()]["settings"]["index"]
    assert (settings["refresh_interval"], settings["number_of_replicas"]) == ("7s", "0")


def test_a_new_index_does_not_keep_the_mapping_of_a_columns_earlier_type(place):
    stream, wide = place.open(), Column("n", "decimal", length=30, scale=2)
    table = stream.create(T._replace(columns=(ID, wide)), (1, "1.50"))
    table = stream.alter(table, T._replace(columns=(ID, Column("n", "char", length=40))))
    stream.upsert(table, (2, "words"))
    assert place.rows() == [(1, "1.50"), (2, "words")]


def test_a_template_that_would_lose_values_is_refused_and_a_rejected_document_is_not_shown(place):
    for mappings in (
        {"_source": {"enabled": False}},
        {"_source": {"excludes": ["n"]}},
        {"_routing": {"required": True}},
    ):
        place.template(mappings=mappings)
        with raises("opensearch.unsuitable_template", "d.t"):
            place.open().create(T)
    assert place.indexes() == {"_tailrace_cursor"}
    place.template(mappings={"properties": {"n": {"type": "byte"}}})
    table = (stream := place.open()).create(T, (1, 1))
    stream.writer.upsert(table, stream.encode(table, [(2, 2), (31337, 31337)]))
    move(stream, table, 1, 3)
    with raises("opensearch.rejected_document", "d.t", "field n", "byte") as caught:
        stream.commit()
    assert "31337" not in str(caught.value)
    place.server.call("DELETE", f"/{place.index()}")
    assert not place.open().writer.has_table(table.name)


def test_a_blocked_index_is_waited_for_and_other_writers_documents_are_reported(place):
    table = (stream := place.open()).create(T, (1, 1))
    place.call("PUT", "d.t/_settings", {"blocks.write": True})
    with raises("destination.unavailable", "cluster_block_exception"):
        stream.upsert(table, (1, 2))
    place.call("PUT", "d.t/_settings", {"blocks.write": False})
    place.call("PUT", f"d.t/_doc/1?version_type=external&version={2**63 - 2}", {"id": 1, "n": "3"})
    with raises("opensearch.newer_document", "d.t"):
        (stream := place.open()).upsert(table, (1, 2))
    with raises("opensearch.foreign_document", "d.t", " n "):
        list(stream.writer.read_rows(table))


def test_a_newer_format_is_refused_and_a_record_is_stored_only_after_the_one_before(place):
    one, other = place.open().writer, place.open().writer
    number, text = one.load_record()
    assert other.load_record() == (number, text)
    stored = [each.store_record(number + step, text) for each, step in ((one, 2), (one, 1), (other, 1), (other, 2))]
    assert stored == [False, True, False, True]
    assert not one.store_record(1, text)
    place.call("PUT", "_tailrace_cursor/_doc/record", {"format": 2})
    with raises("destination.newer_format"):
        place.open()


@pytest.mark.parametrize("frozen_before", ["_aliases", "_bulk"])
@pytest.mark.parametrize("is_repeatable", [True, False])
def test_a_frozen_writer_cannot_bring_back_a_row_whose_delete_the_server_forgot(
    place, monkeypatch, frozen_before, is_repeatable
):
    place.template(settings={"gc_deletes": "0s"})
    table = place.open().create(T, (1, 1))
    stream, successors = place.open(), []

    def take_over(_, *path):
        if path[-1] == frozen_before and not successors:
            successors.append(place.open())
            successors[0].delete(table, (1,), (2,))
            # Only an index that is opened again is sure to have forgotten the delete.
            for step in ("_flush", "_close", "_open"):
                place.call("POST", f"d.t/{step}")

    intercept(monkeypatch, stream, take_over)
    stream.writer.upsert(table, stream.encode(table, [(2, 2)])) if is_repeatable else move(stream, table, 1, 2)
    with suppress(UnavailableError):
        assert not stream.try_commit()
    assert successors and place.rows() == [] and len(place.indexes()) == 2


def test_a_redo_log_takes_effect_once_after_a_kill_before_each_request(place, monkeypatch):
    monkeypatch.setattr(commits, "_PATIENCE", 0)
    monkeypatch.setattr(documents, "_REQUEST_BYTES", 250)
    table = (stream := place.open()).create(T, (1, 10), (2, 20))
    for requests in itertools.count():
        (first, _), (second, _) = before = place.rows()
        move(stream, table, second, second + 1)
        move(stream, table, first, second)
        left, seq = itertools.count(requests, -1), stream.state.checkpoint.seq

        def kill(method, *_, left=left):
            if method != "GET" and next(left) <= 0:
                raise Killed

        intercept(monkeypatch, stream, kill)
        with suppress(Killed):
            stream.commit()
            break
        stream.writer._connection.request = lambda *_, **__: None
        if requests % 2:
            place.open("other")
        stream = place.open()
        is_committed = stream.state.checkpoint.seq > seq
        assert place.rows() == ([(second, 10), (second + 1, 20)] if is_committed else before)
        assert not [hit for hit in place.server.hits(f"{place.prefix}._tailrace_cursor") if "redo" in hit["_id"]]
        assert set(place.server.aliases(f"{place.prefix}.*")) == {f"{place.prefix}.d.t"}
    monkeypatch.undo()
    assert requests > 8


def test_a_late_repeat_of_any_schema_change_does_nothing_and_an_unused_index_is_deleted(place):
    stream, intents = place.open(), []
    apply = stream.writer.apply
    stream.writer.apply = lambda intent: (intents.append(intent), apply(intent))
    stream.create(T)
    stream.writer.drop_table(("d", "t"))
    table = stream.alter(stream.create(T, (1, 1)), T._replace(columns=(ID, N, NOTE)))
    table = stream.alter(table, T)
    stream.writer.rename_table(("d", "t"), ("d", "u"))
    stream.writer.rename_table(("d", "u"), ("d", "t"))
    stream.commit()
    assert {intent["action"] for intent in intents} == {"replace", "drop", "map", "rename"}
    stream.writer.prepare_replace(DestinationTable(table.name, T), iter(()))
    place.open()
    described = place.call("GET", "*?expand_wildcards=all")
    for intent in intents:
        apply(intent)
        assert place.call("GET", "*?expand_wildcards=all") == described
    assert place.rows() == [(1, 1)] and len(described) == 2
