"""The reader state is everything that a reader needs, besides its position, to continue after a restart.

Every key is declared here, with its type and its stored form. Other code reads and assigns typed values, such as
`state.binlog.seek = "now"`. The changed keys travel with the next batch, and the store commits them with that batch.
The keys, the codecs and the field order of the records are a stored format, so a new field goes last with a default.
"""

import os
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, Generic, NamedTuple, Self, TypeVar

import msgpack

from tailrace.protocol.position import Position
from tailrace.protocol.schema.context import Name

StateChanges = Mapping[str, bytes | None]
"""Changed keys in their stored form. None deletes a key."""

K = TypeVar("K")
T = TypeVar("T")


class SnapshotRequest(NamedTuple):
    """A request to snapshot tables again. It is served once, however often it arrives."""

    id: str
    patterns: str
    """The tables, in the syntax of `--tables`. Empty means every captured table."""
    former: tuple[Name, ...] = ()
    """The tables that existed before a gap in the binlog. Those that no longer exist are reported as dropped."""
    audience: tuple[str, ...] = ()
    """The cursors that get the snapshot. Empty means every cursor."""
    target: Name | None = None
    """In place of `patterns`, one table by the name that the handlers give it. Each of its source tables is read."""
    keys: bytes = b""
    """Only these rows of `target` are needed, as `protocol.snapshot.keys.pack_keys` packs them. Empty means all."""
    removes_rows: bool = True
    """Whether the audience may have rows that the source has lost."""
    shard: str = ""
    """Only the shard with this name is needed, of the merged table `target`."""

    @classmethod
    def new(cls, patterns: str, former: tuple[Name, ...] = (), audience: tuple[str, ...] = ()) -> Self:
        """Return a request with a random id."""
        return cls(os.urandom(8).hex(), patterns, former, audience)

    @classmethod
    def repair(cls, cursor: str, target: Name, keys: bytes = b"") -> Self:
        """Return a request to read a table destination's table again, or some of its rows, for that cursor alone."""
        return cls(os.urandom(8).hex(), "", (), (cursor,), target, keys)

    def is_whole_for(self, cursor: str) -> bool:
        """Return whether this cursor gets all rows of the requested tables."""
        return not self.keys and (not self.audience or cursor in self.audience)


class QueuedSnapshot(NamedTuple):
    """One table in the snapshot queue, and the progress of its snapshot."""

    db: str
    table: str
    truncates: bool = False
    """Destinations may hold older rows, so the snapshot starts with a truncate."""
    has_changes: bool = False
    """The binlog has had rows for the table since it was queued."""
    number: int = 0
    """The snapshot's number is unique in the stream. It is 0 until the snapshot begins."""
    ordinal: int = 0
    rows: int = 0
    key_definition: Any = None
    """The definition of the primary key that `last_key` and `reread_keys` belong to."""
    last_key: bytes | None = None
    """The last key of the last chunk."""
    is_scanned: bool = False
    """No chunk is left to read."""
    reread_keys: tuple[bytes, ...] = ()
    """The keys of rows for which destinations may lack some columns."""
    spool_offset: int | None = None
    """For a table without a key, how much of its spool file has been emitted."""
    is_dropped: bool = False
    """The table was dropped during a gap in the binlog, so the snapshot only reports the drop."""
    audience: tuple[str, ...] = ()
    """The cursors that get the snapshot. Empty means every cursor."""
    is_by_key: bool = False
    """Only the rows of `reread_keys` are read. Each is deleted first, since the source may not have it."""
    follows_cascade: bool = False
    """It is a repair after a cascade. It waits before it begins, so that later cascades share it."""
    is_full_scan: bool = False
    """The table is read in one view even if it has a key, since cascades keep its chunks from being exact."""

    def restarted(self) -> "QueuedSnapshot":
        """Return a snapshot of the whole table for the same cursors, from its beginning."""
        return QueuedSnapshot(
            self.db, self.table, truncates=True, audience=self.audience, follows_cascade=self.follows_cascade
        )

    def covers(self, other: "QueuedSnapshot") -> bool:
        """Return whether this snapshot, from its beginning, gives `other`'s cursors all that `other` would."""
        reaches = not self.audience or bool(other.audience and set(other.audience) <= set(self.audience))
        return reaches and not self.is_by_key and self.truncates >= (other.truncates or other.is_by_key)

    def audience_among(self, cursors: tuple[str, ...]) -> tuple[str, ...] | None:
        """Return those of `cursors` that get this snapshot, or None if there are none. Empty means every cursor."""
        if not (cursors and self.audience):
            return cursors or self.audience
        return tuple(name for name in cursors if name in self.audience) or None

    @property
    def label(self) -> str:
        """The table's name for messages."""
        return f"{self.db}.{self.table}"


class SavedXa(NamedTuple):
    """The records of a small XA transaction that is prepared and has not yet committed."""

    tables: str
    """The `--tables` filter that the records have passed."""
    begin: bytes
    layouts: Sequence[tuple[int, bytes]]
    records: bytes
    rows: int
    cascades: Sequence[bytes] = ()


class RecoveryTarget(NamedTuple):
    """A position up to which a cursor has the changes of a rebuilt stream, and the snapshots that it needs there."""

    position: Position
    file: tuple[str, int, int] | None
    """As `BinlogState.file`, if the position is on the server that gave it."""
    requests: tuple[SnapshotRequest, ...]

    @classmethod
    def of(cls, position: Sequence[Any], file: tuple[str, int, int] | None, requests: Sequence[Sequence[Any]]) -> Self:
        """Rebuild a target from its stored fields."""
        return cls(Position(*position), file, tuple(SnapshotRequest(*each) for each in requests))


class _Codec(NamedTuple):
    """Converts a value to its stored form and back."""

    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


def _record(cls: Callable[..., object]) -> _Codec:
    return _Codec(msgpack.packb, lambda packed: cls(*_PACKED.decode(packed)))


def _each(convert: Callable[..., object]) -> _Codec:
    return _Codec(msgpack.packb, lambda packed: tuple(convert(*fields) for fields in _PACKED.decode(packed)))


_TEXT = _Codec(str.encode, bytes.decode)
_DECIMAL = _Codec(b"%d".__mod__, int)
_FLAG = _Codec(lambda is_set: b"" if is_set else None, lambda _: True)
_PACKED = _Codec(msgpack.packb, partial(msgpack.unpackb, use_list=False))
# These three convert the part of a key that follows its prefix.
_BY_TEXT, _BY_NUMBER = _Codec(str, str), _Codec(str, int)
_BY_TABLE = _Codec(
    lambda name: "/".join(part.replace("%", "%25").replace("/", "%2F") for part in name),
    lambda text: tuple(part.replace("%2F", "/").replace("%25", "%") for part in text.split("/")),
)


class _Section:
    """A view of the keys that start with `PREFIX`."""

    __slots__ = ("_changes", "_stored")
    PREFIX: str

    def __init__(self, stored: dict[str, bytes], changes: dict[str, bytes | None]) -> None:
        self._stored, self._changes = stored, changes

    def clear(self) -> None:
        """Delete every key of this section."""
        for key in self._keys(self.PREFIX):
            self._put(key, None)

    def _keys(self, prefix: str) -> list[str]:
        return sorted(key for key in self._stored if key.startswith(prefix))

    def _put(self, key: str, value: bytes | None) -> None:
        self._changes[key] = value
        if value is None:
            self._stored.pop(key, None)
        else:
            self._stored[key] = value


class _Key(Generic[T]):
    """Declares one key. It reads as `default` while it is absent, and assigning None deletes it."""

    def __init__(self, key: str, codec: _Codec, default: Any = None) -> None:
        self._key, self._codec, self._default = key, codec, default

    def __get__(self, section: _Section, owner: object = None) -> T:
        return self.within(section._stored)

    def __set__(self, section: _Section, value: T) -> None:
        section._put(self._key, None if value is None else self._codec.encode(value))

    def within(self, entries: StateChanges) -> T:
        """Return the value that these stored entries or changes give to the key."""
        packed = entries.get(self._key)
        value: T = self._default if packed is None else self._codec.decode(packed)
        return value


class _Keys(Generic[K, T]):
    """Declares the keys with one prefix. They read as a mutable mapping, in the order of their stored names."""

    def __init__(self, prefix: str, suffix: _Codec, codec: _Codec) -> None:
        self.prefix, self.suffix, self.codec = prefix, suffix, codec

    def __get__(self, section: _Section, owner: object = None) -> MutableMapping[K, T]:
        return _Entries(section, self)

    def within(self, changes: StateChanges) -> dict[K, bytes | None]:
        """Return those of these changes that have this prefix, by name."""
        own = (key for key in changes if key.startswith(self.prefix))
        return {self.suffix.decode(key.removeprefix(self.prefix)): changes[key] for key in own}


class _Entries(MutableMapping[K, T]):
    """The entries of one `_Keys`. Deleting an absent entry does nothing."""

    def __init__(self, section: _Section, keys: _Keys[K, T]) -> None:
        self._section, self._prefix, self._suffix, self._codec = section, keys.prefix, keys.suffix, keys.codec

    def __getitem__(self, name: K) -> T:
        value: T = self._codec.decode(self._section._stored[self._prefix + self._suffix.encode(name)])
        return value

    def __setitem__(self, name: K, value: T) -> None:
        self._section._put(self._prefix + self._suffix.encode(name), self._codec.encode(value))

    def __delitem__(self, name: K) -> None:
        if (key := self._prefix + self._suffix.encode(name)) in self._section._stored:
            self._section._put(key, None)

    def __iter__(self) -> Iterator[K]:
        return (self._suffix.decode(key.removeprefix(self._prefix)) for key in self._section._keys(self._prefix))

    def __len__(self) -> int:
        return len(self._section._keys(self._prefix))


_XID = _Key[int | None]("log/xid", _DECIMAL)
_SPOOLS = _Keys[int, bool]("copy/spool/", _BY_NUMBER, _FLAG)
_AUDIENCE = _Key[tuple[str, ...]]("copy/audience", _PACKED, ())
_TARGETS = _Keys[str, RecoveryTarget]("log/recovery/", _BY_TEXT, _record(RecoveryTarget.of))
_TABLES = _Keys[Name, QueuedSnapshot]("copy/table/", _BY_TABLE, _record(QueuedSnapshot))
_WAITING = _Keys[Name, tuple[QueuedSnapshot, ...]]("copy/waiting/", _BY_TABLE, _each(QueuedSnapshot))


class BinlogState(_Section):
    """The state of reading the binlog. A seek clears it."""

    __slots__ = ()
    PREFIX = "log/"

    server = _Key[str | None]("log/server", _TEXT)
    """The identity of the server that the position's file and offset belong to."""
    host = _Key[str | None]("log/host", _TEXT)
    """The address at which that server was last reached."""
    is_anonymous = _Key[bool]("log/anonymous", _FLAG, False)
    """That server gave its transactions no GTIDs, so the position's GTID set does not tell what was read."""
    file = _Key[tuple[str, int, int] | None]("log/file", _PACKED)
    """The latest file's name, creation time and server id, which distinguish it from another file of that name."""
    gtid_dedup_until = _Key[tuple[str, int] | None]("log/horizon", _PACKED)
    """The file and offset up to which the position's GTID set may be ahead of its offset."""
    id_generation = _Key[int]("log/era", _DECIMAL, 0)
    """The number of seeks after which transaction names could repeat. It keeps event ids unique."""
    open_transaction = _Key[str | None]("log/partial", _TEXT)
    """The name of the transaction that the position's `rows` count in."""
    xid = _XID
    """The xid of that transaction's COMMIT, if it has one. It is assigned again in each batch that ends inside it."""
    seek = _Key[str | None]("log/seek", _TEXT)
    """Where the next run starts instead of the position, in the syntax of `--from`."""
    skip = _Key[tuple[str, int] | None]("log/skip", _PACKED)
    """The file and offset of one transaction that the user has asked to skip."""
    prepared_xa = _Keys[str, SavedXa]("log/xa/", _BY_TEXT, _record(SavedXa))
    """The small prepared XA transactions, by xid."""
    shadowed_tables = _Keys[str, bool]("log/hidden/", _BY_TEXT, _FLAG)
    """The quoted names of the tables that a temporary table of the same name has shadowed."""
    schema_files = _Keys[str, str]("log/schema-file/", _BY_TEXT, _TEXT)
    """The position at which each `--schema` file was applied, by the file's SHA-256."""
    recovery_targets = _TARGETS
    """After a recovery, the cursors whose checkpoint the stream has not reached. A batch ends at each."""


class SnapshotState(_Section):
    """The state of the snapshot queue and of snapshot requests."""

    __slots__ = ()
    PREFIX = "copy/"

    patterns = _Key[tuple[str, ...]]("copy/patterns", _PACKED, ())
    """Each `--tables` that the stream has had, the latest last. It is empty until the first snapshot begins."""
    last_number = _Key[int]("copy/count", _DECIMAL, 0)
    """The number of the latest snapshot."""
    tables = _TABLES
    """The tables whose snapshot is not complete, by their case-folded name."""
    waiting = _WAITING
    """The snapshots that follow a table's entry in `tables`, for other cursors or other rows."""
    spools = _SPOOLS
    """The numbers of the snapshots whose spool file is still needed."""
    unlisted_tables = _Keys[Name, Name]("copy/stray/", _BY_TABLE, _PACKED)
    """The tables that reached a table destination without a snapshot, and that the catalog may not list."""
    requests = _Keys[str, SnapshotRequest]("copy/order/", _BY_TEXT, _record(SnapshotRequest))
    """The requests that the reader has not yet served, by id."""
    audience = _AUDIENCE
    """The only cursors that get the batch in which this key is assigned. It means nothing for any later batch."""
    awaits_last_mark = _Key[bool]("copy/marked", _FLAG, False)
    """A row has been marked as the first of a snapshot, and none as the last."""
    served_requests = _Key[Mapping[str, Sequence[str]]]("copy/served", _PACKED, MappingProxyType({}))
    """The ids of the latest requests whose tables were queued, each with its patterns that matched no table."""
    recent_requests = _Key[tuple[tuple[int, SnapshotRequest], ...]](
        "copy/recent", _each(lambda seq, request: (seq, SnapshotRequest(*request))), ()
    )
    """The latest served requests for whole tables, each with a batch number that its snapshots come after."""
    full_snapshot_after = _Key[int | None]("copy/full-after", _DECIMAL)
    """The batches after this one truncate and snapshot every captured table, and no gap has occurred since."""
    gap_after = _Key[int | None]("copy/gap-after", _DECIMAL)
    """The batch number of the latest gap: a seek, a skip or DDL that changed rows without row events."""
    unknown_until = _Key[tuple[str, int] | None]("copy/unknown-until", _PACKED)
    """After a recovery, DDL up to this file and offset has left tables unknown. Snapshots replace their rows."""

    def queued(self, name: Name) -> list[QueuedSnapshot]:
        """Return a table's entries in `tables` and `waiting`."""
        return [self.tables[name], *self.waiting.get(name, ())] if name in self.tables else []

    def full_snapshot_follows(self, seq: int) -> bool:
        """Return whether the batches after `seq` snapshot every table for all cursors, or a request for that waits."""
        if (after := self.full_snapshot_after) is not None and after >= seq:
            return True
        return any(each.patterns in ("", "*.*") and not each.audience for each in self.requests.values())

    def gap_follows(self, seq: int) -> bool:
        """Return whether the batches after `seq` omit or repeat changes."""
        return (after := self.gap_after) is not None and after >= seq


class SchemaState(_Section):
    """The schema catalog's entries, which `Catalog` packs and unpacks itself.

    `schema/DB/TABLE` is a table, `schema/DB` is a database, and `schema/` says whether other databases may exist.
    """

    __slots__ = ()
    PREFIX = "schema/"


class ReaderState(Mapping[str, bytes]):
    """A private copy of the reader state, which records every assignment until `take_changes()`.

    Use it through `binlog`, `snapshot` and `schema`. As a mapping it is the stored form, for the store and the catalog.
    """

    def __init__(self, stored: Mapping[str, bytes] = MappingProxyType({})) -> None:
        self._stored: dict[str, bytes] = dict(stored._stored if isinstance(stored, ReaderState) else stored)
        self._changes: dict[str, bytes | None] = {}
        self.binlog = BinlogState(self._stored, self._changes)
        self.snapshot = SnapshotState(self._stored, self._changes)
        self.schema = SchemaState(self._stored, self._changes)

    def __getitem__(self, key: str) -> bytes:
        return self._stored[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)

    @property
    def has_changes(self) -> bool:
        """Whether `take_changes()` would return anything."""
        return bool(self._changes)

    def take_changes(self) -> dict[str, bytes | None]:
        """Return the keys that were assigned or deleted since the last call."""
        changes = self._changes.copy()
        self._changes.clear()
        return changes

    def apply(self, changes: StateChanges) -> None:
        """Make these changes, and record them like any assignment."""
        for key, value in changes.items():
            self.binlog._put(key, value)

    def changes_since(self, earlier: Mapping[str, bytes]) -> StateChanges:
        """Return the changes that turn `earlier` into this state."""
        deleted = dict.fromkeys(key for key in earlier if key not in self._stored)
        return deleted | {key: value for key, value in self._stored.items() if earlier.get(key) != value}


class ReaderCheckpoint(NamedTuple):
    """The durable result of a reader's work, from which a later reader continues."""

    position: Position | None
    """None in a new stream."""
    reader_state: ReaderState

    @property
    def notes(self) -> Mapping[str, bytes]:
        """A read-only alias of `reader_state`."""
        return self.reader_state


def xid_of_batch(changes: StateChanges) -> int | None:
    """Return the xid of the transaction that a batch with these changes ends inside, if it has one."""
    return _XID.within(changes)


def audience_of_batch(changes: StateChanges) -> tuple[str, ...]:
    """Return the only cursors that get the events of a batch with these changes. Empty means every cursor."""
    return _AUDIENCE.within(changes)


def released_spools(changes: StateChanges) -> list[int]:
    """Return the numbers of the snapshots whose spool file can be deleted once these changes are durable."""
    return [number for number, value in _SPOOLS.within(changes).items() if value is None]


def reached_cursors(changes: StateChanges) -> list[str]:
    """Return the recovered cursors that lack the batches after the one with these changes."""
    return [cursor for cursor, value in _TARGETS.within(changes).items() if value is None]


def queued_tables(changes: StateChanges) -> set[Name]:
    """Return the tables whose entries in the snapshot queue these changes assign or delete."""
    return {*_TABLES.within(changes), *_WAITING.within(changes)}
