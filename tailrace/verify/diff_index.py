"""The prints of one table's rows on both sides, and what the log says of those that differ. All of it is on disk."""

import sqlite3
from collections.abc import Iterable, Iterator

from tailrace.verify.row_hashes import RowHash

_TABLES = """
PRAGMA journal_mode = OFF; PRAGMA temp_store = FILE; PRAGMA cache_size = -8192;
CREATE TABLE seen (key TEXT, digest BLOB, side INT);
CREATE TABLE suspects (
    key TEXT PRIMARY KEY,
    source BLOB, replica BLOB,  -- the digests; NULL for no row
    surplus INT,                -- how many more rows the replica has
    touched INT DEFAULT 0, last BLOB, explained INT DEFAULT 0, partly INT DEFAULT 0,
    change INT DEFAULT 0, least INT DEFAULT 0, most INT DEFAULT 0
) WITHOUT ROWID;
"""
_SUSPECTS = """
INSERT INTO suspects (key, source, replica, surplus)
SELECT key, max(CASE side WHEN -1 THEN digest END), max(CASE side WHEN 1 THEN digest END), sum(side)
FROM seen GROUP BY key HAVING sum(side) != 0 OR min(digest) != max(digest)
"""
# The replica's row must be what the last change that it has applied left, or a side of any later one.
# An empty digest is prints.PARTIAL.
_STEP = """
UPDATE suspects SET touched = 1, last = :after,
    explained = replica IS :after OR (:late AND (explained OR replica IS :before)),
    partly = replica IS NOT NULL AND (:after IS x'' OR (:late AND (partly OR :before IS x'')))
WHERE key = :key
"""
# With no key, the two counts of a row may be as far apart as its counts in the source were.
_COUNT = """
UPDATE suspects SET change = change + :step, least = min(least, change + :step), most = max(most, change + :step),
    explained = abs(surplus) <= max(most, change + :step) - min(least, change + :step)
WHERE key = :key
"""


class DiffIndex:
    def __init__(self, has_key: bool) -> None:
        self._has_key = has_key
        self._db = sqlite3.connect("")  # A temporary file that has no name.
        self._db.executescript(_TABLES)

    def add(self, prints: Iterable[RowHash], *, of_replica: bool) -> None:
        self._db.executemany(f"INSERT INTO seen VALUES (?, ?, {1 if of_replica else -1})", prints)

    def find_suspects(self) -> int:
        return self._db.execute(_SUSPECTS).rowcount

    def weigh(self, before: RowHash | None, after: RowHash | None, *, late: bool) -> bool:
        """Whether the change is to a suspect. If it is `late`, the replica may not have had it when it was read."""
        if not self._has_key:
            steps = [{"key": each.key, "step": step} for each, step in ((before, -1), (after, 1)) if each]
            return self._db.executemany(_COUNT, steps).rowcount > 0
        moves = before and after and before.key != after.key
        changes = [
            {"key": each.key, "before": old and old.digest, "after": new and new.digest, "late": late}
            for old, new in (((before, None), (None, after)) if moves else ((before, after),))
            if (each := old or new)
        ]
        return self._db.executemany(_STEP, changes).rowcount > 0

    def partly_compared(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM suspects WHERE partly AND NOT explained").fetchone()[0])

    def differences(self) -> Iterator[tuple[str, str, int]]:
        """`altered`, `missing` or `extra`, a key, and how many rows."""
        sql = "SELECT key, replica, CASE WHEN touched THEN last ELSE source END, surplus FROM suspects"
        for key, replica, source, surplus in self._db.execute(f"{sql} WHERE NOT explained AND NOT partly"):
            if not self._has_key:
                yield "extra" if surplus > 0 else "missing", key, abs(surplus)
            elif replica is None:
                yield "missing", key, 1
            else:
                yield "extra" if source is None or replica == source else "altered", key, 1

    def close(self) -> None:
        self._db.close()
