"""`commit-every` in real clusters. The interval is a day, so each commit here has another cause."""

import pytest
from pyiceberg.catalog.sql import SqlCatalog

from tests.support import parquet

LARGE = (
    "INSERT INTO t WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 400)"
    " SELECT n + %d, REPEAT('x', 8000) FROM s"
)
"""A transaction of 3 MB, which spans batches."""


class Lakes:
    """A message destination and a table destination."""

    def __init__(self, folder, db):
        self.log, self._name = parquet.of_kind("disk", folder, {}), (db.name, "t")
        self._catalog = folder / "iceberg/catalog.db"
        self.iceberg = f"iceberg://{folder}/iceberg?commit-every=1d"
        self.to = ("--to", self.log.url("commit-every=1d"), "--to", self.iceberg)

    def totals(self):
        """The Iceberg table's number of rows after each commit that changed it."""
        catalog = SqlCatalog("tailrace", uri=f"sqlite:///{self._catalog}")
        snapshots = catalog.load_table(self._name).snapshots() if catalog.table_exists(self._name) else ()
        return sorted({int(each.summary["total-records"]) for each in snapshots} - {0})


@pytest.mark.slow
def test_changes_wait_until_verify_a_full_store_or_a_stop_needs_them(tailrace, shop):
    lakes = Lakes(tailrace.folder, shop)
    cluster = tailrace.start(shop.url, "--from=now", "--store-size=2MB", *lakes.to, "--to=out.jsonl")
    for id in (-1, -2):
        shop.sql(f"INSERT INTO t VALUES ({id}, '')")
        cluster.wait_for(lambda id=id: len(tailrace.events()) == -id)
    assert (lakes.log.paths(), lakes.totals()) == ([], [])
    tailrace("verify", shop.url, lakes.iceberg)
    assert (lakes.log.paths(), lakes.totals()) == ([], [2])

    shop.sql("INSERT INTO t VALUES (0, '')", LARGE % 0, LARGE % 400)
    cluster.wait_for(lambda: len(tailrace.events()) == 803 and 803 in lakes.totals())
    shop.sql("INSERT INTO t VALUES (-3, '')")
    cluster.wait_for(lambda: len(tailrace.events()) == 804)
    cluster.stop()
    assert {803, 804} <= set(lakes.totals()) <= {2, 3, 403, 803, 804}
    assert [row["id"] for row in lakes.log.rows()] == [-1, -2, *range(801), -3]


@pytest.mark.slow
def test_a_run_to_the_end_commits_once_and_a_restart_commits_what_had_waited(tailrace, shop):
    lakes = Lakes(tailrace.folder, shop)
    arguments = (shop.url, "--from", shop.server.position(), *lakes.to, "--to=out.jsonl")
    shop.sql("INSERT INTO t VALUES (0, '')", LARGE % 0, LARGE % 400)
    tailrace("run", *arguments, "--until-end")
    assert (len(lakes.log.paths()), lakes.totals()) == (1, [801])

    cluster = tailrace.start(*arguments)
    shop.sql("INSERT INTO t VALUES (-1, '')")
    cluster.wait_for(lambda: sum(each["batches_behind"] > 0 for each in cluster.status()["cursors"]) == 2)
    cluster.kill()
    cluster = tailrace.start(*arguments)
    cluster.wait_for(lambda: (len(lakes.log.paths()), lakes.totals()) == (2, [801, 802]))
