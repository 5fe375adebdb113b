"""Catalogs from pyiceberg's configuration: Iceberg's own REST catalog, and a SQL catalog with its files in S3."""

import pytest
from pyarrow.fs import FileSelector

from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.iceberg import catalog
from tailrace.protocol.errors import TailraceError
from tests.actors.sinks.iceberg.lakes import ROWS, configured, lake_at, writer_of
from tests.actors.sinks.sql.writers import schema
from tests.support import iceberg, s3
from tests.support.proxy import Proxy


def in_s3(folder, port):
    login = {"s3.access-key-id": s3.ACCESS_KEY, "s3.secret-access-key": s3.SECRET_KEY, "s3.region": s3.REGION}
    places = {"uri": f"sqlite:///{folder}/catalog.db", "warehouse": f"s3://{s3.shared().bucket()}/lake"}
    return {**places, **login, "s3.endpoint": f"http://127.0.0.1:{port}"}


def go_through_a_tables_life(lake):
    lake.create(ROWS, *((n, "old") for n in range(6)))
    lake.change([(0, "new")], [(1,)])
    lake.commit()
    lake.alter(schema(id="bigint", w="varchar", n="int"), {"w": "v"})
    assert lake.read() == lake.rows() == [(0, "new", None), *((n, "old", None) for n in range(2, 6))]
    lake.replace(ROWS, (7, "x"))
    for n in range(9):
        lake.write("upsert", (n + 10, "y"))
    assert (lake.count("data-files"), len(lake.stored().snapshots())) == (1, 1)
    lake.writer.rename_table(lake.table.name, renamed := (lake.table.name[0], "u"))
    lake.commit()
    assert len(lake.read("u")) == 10
    lake.writer.drop_table(renamed)
    lake.commit()
    assert lake.replica.tables("public") <= {"_tailrace_cursor"}


@pytest.mark.slow
def test_tables_live_in_s3_and_leave_no_file_behind(tmp_path, monkeypatch):
    server = s3.shared()
    settings = in_s3(tmp_path, server.port)
    with lake_at(configured(monkeypatch, tmp_path, settings), "expire-after=0s") as lake:
        go_through_a_tables_life(lake)
    left = server.files.get_file_info(FileSelector(settings["warehouse"].removeprefix("s3://"), recursive=True))
    assert {each.path.split("/")[2] for each in left if each.is_file} == {"tailrace"}
    for name, value, code in [
        ("s3.secret-access-key", "wr0ng", "iceberg.access_denied"),
        ("warehouse", "s3://no-such-bucket/lake", "iceberg.failed"),
    ]:
        replica = configured(monkeypatch, tmp_path, settings | {name: value, "uri": f"sqlite:///{tmp_path}/{name}.db"})
        with pytest.raises(TailraceError) as raised, lake_at(replica):
            pass
        assert raised.value.code == code
        assert "wr0ng" not in str(raised.value)


@pytest.mark.peer
def test_tables_live_in_a_rest_catalog_which_fences_writers_and_compacts_them(tmp_path, monkeypatch):
    server = iceberg.shared()
    replica = configured(monkeypatch, tmp_path, {"uri": f"http://127.0.0.1:{server.port}"}, "life")
    with lake_at(replica, "expire-after=0s") as lake, writer_of(replica.url) as other:
        go_through_a_tables_life(lake)
        lake.create(ROWS, *((n, "old") for n in range(9)))
        for n in range(3):
            lake.change([(n, "new")], [(8 - n,)])
            with lake.before_apply(lambda _: server.engine("compact", "life", "t")):
                lake.commit()
        expected = [(n, "new" if n < 3 else "old") for n in range(6)]
        assert sorted(tuple(row.values()) for row in server.engine("rows", "life", "t")) == lake.read() == expected
        assert lake.count("delete-files") == 1

        other.open(write=True)
        number, text = other.load_record()
        lake.commit()
        assert not other.store_record(number + 1, text)


@pytest.mark.peer
@pytest.mark.parametrize("part", ["catalog", "files"])
def test_a_server_that_is_down_or_silent_is_unavailable(tmp_path, monkeypatch, part):
    monkeypatch.setattr(catalog, "TIMEOUT", 1)
    with Proxy(iceberg.shared() if part == "catalog" else s3.shared()) as proxy:
        settings = {"uri": f"http://127.0.0.1:{proxy.port}"} if part == "catalog" else in_s3(tmp_path, proxy.port)
        with lake_at(configured(monkeypatch, tmp_path, settings, "outage")) as lake:
            lake.create(ROWS)
            failures = [proxy.refuse, lambda: proxy.mute(new_ones=True)]
            for number, fail in enumerate(failures if part == "catalog" else failures[:1]):
                fail()
                with pytest.raises(UnavailableError):
                    lake.write("upsert", (number, "a"))
                proxy.cut()
                proxy.mend()
                lake.reopen()
                lake.write("upsert", (number, "b"))
                assert lake.read()[number] == (number, "b")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "does not exist"),
        ({"token": "s3cret"}, "URI missing"),
        ({"uri": "ftp://me:s3cret@127.0.0.1"}, "cannot be used"),
        ({"type": "hive", "uri": "thrift://127.0.0.1:1"}, "needs another package"),
        ({"uri": "sqlite:///:memory:"}, "has no warehouse"),
    ],
)
def test_a_catalog_that_is_not_configured_is_refused(tmp_path, monkeypatch, settings, words):
    configured(monkeypatch, tmp_path, settings)
    with pytest.raises(TailraceError, match=words) as raised, lake_at(iceberg.Iceberg(tmp_path, {"any": ""})):
        pass
    assert raised.value.code == "iceberg.configuration"
    assert "s3cret" not in str(raised.value)
