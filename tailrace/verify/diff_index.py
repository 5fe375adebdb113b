"""Keeps the row hashes of one table on disk, and finds the keys that differ."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tailrace.verify.row_hashes import UNSTORABLE, RowHash

_TABLES = """
PRAGMA journal_mode = OFF; PRAGMA temp_store = FILE; PRAGMA cache_size = -8192;
CREATE TABLE seen (key TEXT, digest BLOB, image_key BLOB, side INT);
CREATE TABLE suspects (
    key TEXT PRIMARY KEY,
    source BLOB, stored BLOB,  -- the digests; NULL for no row
    surplus INT,                -- how many more rows the destination has
    shared INT,                 -- whether several of the source's rows have this key
    image_key BLOB,
    touched INT DEFAULT 0, last BLOB, explained INT DEFAULT 0, partly INT DEFAULT 0,
    change INT DEFAULT 0, least INT DEFAULT 0, most INT DEFAULT 0
) WITHOUT ROWID;
"""
_SUSPECTS = """
INSERT INTO suspects (key, source, stored, surplus, shared, image_key)
SELECT key, max(CASE side WHEN -1 THEN digest END), max(CASE side WHEN 1 THEN digest END), sum(side),
    sum(side = -1) > 1, max(image_key)
FROM seen GROUP BY key HAVING sum(side) != 0 OR min(digest) != max(digest)
"""
# The destination's row must be the result of the last change that it had applied, or an image of any later change.
# An empty digest is `row_hashes.PARTIAL`. A destination may lack such a new row until it has been read again.
_APPLY_KEYED = """
UPDATE suspects SET touched = 1, last = :after,
    explained = stored IS :after OR (:late AND (explained OR stored IS :before)),
    partly = stored IS NOT NULL AND (:after IS x'' OR (:late AND (partly OR :before IS x'')))
        OR :after IS x'' AND (:before IS NULL OR partly)
WHERE key = :key
"""
# With no key, the two counts of a row may be as far apart as its counts in the source were.
_APPLY_KEYLESS = """
UPDATE suspects SET change = change + :step, least = min(least, change + :step), most = max(most, change + :step),
    explained = abs(surplus) <= max(most, change + :step) - min(least, change + :step)
WHERE key = :key
"""


class RowDifference(NamedTuple):
    """A key that differs or, in a table without a key, a row whose count differs."""

    kind: str
    """`altered`, `missing`, `extra`, `unstorable`, or `shared` if several of the source's rows have the key."""
    key: str
    rows: int
    image_key: bytes | None
    """As in `RowHash`."""


class DiffIndex:
    """The hashes from both sides. A suspect is a key that differs, until a change in the binlog explains it."""

    def __init__(self, has_key: bool) -> None:
        self._has_key = has_key
        self._db = sqlite3.connect("")  # A temporary file that has no name.
        self._db.executescript(_TABLES)

    def add(self, hashes: Iterable[RowHash], *, in_destination: bool) -> None:
        """Add hashes from one side."""
        self._db.executemany(f"INSERT INTO seen VALUES (?, ?, ?, {1 if in_destination else -1})", hashes)

    def find_suspects(self) -> int:
        """Find the keys that differ, once all hashes are added, and return their number."""
        return self._db.execute(_SUSPECTS).rowcount

    def apply_change(self, before: RowHash | None, after: RowHash | None, *, late: bool) -> bool:
        """Return whether the change is to a suspect. If it is `late`, the destination may not have had it yet."""
        if not self._has_key:
            steps = [{"key": each.key, "step": step} for each, step in ((before, -1), (after, 1)) if each]
            return self._db.executemany(_APPLY_KEYLESS, steps).rowcount > 0
        moves = before and after and before.key != after.key
        changes = [
            {"key": each.key, "before": old and old.digest, "after": new and new.digest, "late": late}
            for old, new in (((before, None), (None, after)) if moves else ((before, after),))
            if (each := old or new)
        ]
        return self._db.executemany(_APPLY_KEYED, changes).rowcount > 0

    def keep_only(self, earlier: "DiffIndex") -> None:
        """Forget the suspects that did not differ in an earlier comparison."""
        self._db.execute("CREATE TABLE earlier (key TEXT)")
        self._db.executemany("INSERT INTO earlier VALUES (?)", ((row.key,) for row in earlier.differences()))
        self._db.execute("DELETE FROM suspects WHERE key NOT IN earlier")

    def partly_compared(self) -> int:
        """Return the number of suspects that only a partial image could explain."""
        return int(self._db.execute("SELECT count(*) FROM suspects WHERE partly AND NOT explained").fetchone()[0])

    def differences(self) -> Iterator[RowDifference]:
        """Yield the suspects that the binlog does not explain."""
        sql = (
            "SELECT key, stored, CASE WHEN touched THEN last ELSE source END, surplus, shared, image_key FROM suspects"
        )
        for key, stored, source, surplus, shared, image_key in self._db.execute(
            f"{sql} WHERE NOT explained AND NOT partly"
        ):
            if source == UNSTORABLE:
                kind = "unstorable"
            elif not self._has_key:
                kind = "extra" if surplus > 0 else "missing"
            elif shared:
                kind = "shared"
            elif stored is None:
                kind = "missing"
            else:
                kind = "extra" if source is None or stored == source else "altered"
            yield RowDifference(kind, key, 1 if self._has_key else abs(surplus), image_key)

    def close(self) -> None:
        """Delete the temporary file."""
        self._db.close()
