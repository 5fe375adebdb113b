"""The reader state in a state database."""

import hashlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import groupby
from operator import itemgetter

from tailrace.actors.store.checksums import checksum
from tailrace.actors.store.shared.database import Value
from tailrace.actors.store.shared.parts import PartCodec
from tailrace.actors.store.shared.session import StoreSession, placeholders
from tailrace.protocol.messages import pack, unpack

_IDS_PER_DELETE = 100


class EntryTable:
    """An entry's key and value are packed together, and found by the key's digest, since both may have any length.

    Changes stay in memory until `write`.
    """

    def __init__(self, session: StoreSession) -> None:
        self._session, self._table = session, session.tables.entries
        self._codec = PartCodec()
        self._changes: dict[str, bytes | None] = {}
        """The new packed entries by id. None deletes one."""
        self._stale: list[str] = []
        """The ids among them that have rows."""

    @cached_property
    def _crcs(self) -> dict[str, int]:
        """The checksum of each entry by id, with the changes."""
        select = f"SELECT id, COALESCE(crc, -1) FROM {self._table} WHERE part = 0"
        return dict(self._session.query(select))

    @cached_property
    def _crc_sum(self) -> int:
        return sum(self._crcs.values())

    @property
    def totals(self) -> tuple[int, int]:
        """The number of entries and the sum of their checksums, which are saved with the metadata."""
        return len(self._crcs), self._crc_sum

    def read(self) -> dict[str, bytes]:
        """Return every entry, with the changes."""
        expected = self._crcs
        rows = self._session.query(f"SELECT id, data FROM {self._table} ORDER BY id, part")
        saved = {
            key: b"".join(self._codec.restore(data) for _, data in parts) for key, parts in groupby(rows, itemgetter(0))
        }
        packed = {key: data for key, data in (saved | self._changes).items() if data is not None}
        if {key: checksum(key.encode(), data) for key, data in packed.items()} != expected:
            raise self._session.damaged("an entry of the reader state fails its checksum")
        return dict(map(unpack, packed.values()))

    def update(self, changes: Mapping[str, bytes | None]) -> None:
        """Record changes as `StateStore.update_entries` takes them."""
        for name, value in changes.items():
            key = hashlib.sha256(name.encode()).hexdigest()
            if key in self._crcs and key not in self._changes:
                self._stale.append(key)
            self._crc_sum -= self._crcs.pop(key, 0)
            self._changes[key] = data = None if value is None else pack((name, value))
            if data is not None:
                self._crcs[key] = crc = checksum(key.encode(), data)
                self._crc_sum += crc

    def write(self) -> None:
        """Add the changes to the session's transaction."""
        for start in range(0, len(self._stale), _IDS_PER_DELETE):
            keys = self._stale[start : start + _IDS_PER_DELETE]
            self._session.change(f"DELETE FROM {self._table} WHERE id IN ({placeholders(keys)})", *keys)
        self._session.insert(self._table, self._new_rows())
        self._changes, self._stale = {}, []

    def _new_rows(self) -> Iterator[tuple[Value, ...]]:
        for key, data in self._changes.items():
            if data is not None:
                for number, part in self._codec.split(data, self._session.database.max_statement):
                    yield key, number, self._crcs[key], part
