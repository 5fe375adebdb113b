"""Adds messages to streams, and keeps a cursor in Redis that moves with them."""

import logging
import re
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import SplitResult

from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.sinks.base import Destination, ResumeState, SinkRewinds, UnavailableError
from tailrace.actors.sinks.old_url import label, option, refuse_unknown
from tailrace.actors.sinks.redis.connection import TLS_OPTIONS, RedisConnection
from tailrace.actors.sinks.redis.fence import RedisCheckpoint, RedisFence
from tailrace.protocol import quantities
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.formats import Format
from tailrace.protocol.messages import pack
from tailrace.protocol.state.store_metadata import StoredBatch

logger = logging.getLogger(__name__)

_OPTIONS = ("stream", "name", "field", "maxlen", "password-file", *TLS_OPTIONS)
_PART = re.compile(r"\{(name|db|table)\}")
_MOST_ENTRIES = 2000
_MOST_BYTES = 1 << 20

_ADD = """
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 1 end
for at = 2, #KEYS do
  local kind = redis.call('TYPE', KEYS[at]).ok
  if kind ~= 'stream' and kind ~= 'none' then return at end
end
for at = 4, #ARGV do
  local entry = cmsgpack.unpack(ARGV[at])
  if ARGV[3] == '0' then
    redis.call('XADD', KEYS[entry[1]], '*', unpack(entry, 2))
  else
    redis.call('XADD', KEYS[entry[1]], 'MAXLEN', '~', ARGV[3], '*', unpack(entry, 2))
  end
end
redis.call('SET', KEYS[1], ARGV[2])
return 0
"""
"""Returns the number of a key that is not as expected. MULTI would not do: it moves the cursor past a failed XADD."""


class RedisSink(Destination):
    """The key `tailrace:cursor:NAME` holds the cursor.

    The store's mark is a copy of it, which shows when Redis has forgotten what it once confirmed.
    """

    def __init__(
        self, url: SplitResult, format: Format, options: Mapping[str, str], cursor: str, folder: StateFolder
    ) -> None:
        refuse_unknown(options, _OPTIONS, "Redis", format)
        self._link = RedisConnection(url, options, cursor)
        self._format = format
        self._cursor = cursor
        self._folder = folder
        self._name = options.get("name", "tailrace")
        self._key = f"tailrace:cursor:{self._name}"
        self._template = options.get("stream", format.topic)
        if not self._template or re.search(r"[{}\ud800-\udfff]", _PART.sub("", self._template)):
            raise UsageError("Redis's option stream takes a name, which may hold {name}, {db} and {table}.")
        self._field = option(options, "field", label) or "value"
        if self._field in ("id", "key"):
            raise UsageError("an entry in Redis has its own id and key. Give the option field another name.")
        self._maxlen = option(options, "maxlen", quantities.whole(1, 10**15)) or 0
        self._stream_of = lru_cache(4096)(self._fill)
        self._claim = RedisFence(cursor, self._key, folder)
        self._forget()

    def check(self) -> None:
        if self._link.call("GET", self._key) and not self._folder.has_store():
            raise self._claim.foreign()
        try:
            info = self._link.call("INFO")
        except UnavailableError:
            raise
        except TailraceError:
            info = {}
        for risk in _risks(info):
            logger.warning("%s %s", self._cursor, risk)

    def probe(self, place: ResumeState | None) -> None:
        if place:
            self._claim.start(self._link.call("GET", self._key) or b"", place)

    def open(self, place: ResumeState) -> None:
        self._place = place
        self._held: bytes = self._link.call("GET", self._key) or b""
        self._last = self._claim.start(self._held, place)
        self._proven = self._last.seq <= place.seq
        """Whether the last batch that Redis has is known to be this store's. Until then no other run is fenced."""
        if self._proven:
            self._send()

    def resumes_after(self, place: ResumeState) -> int:
        """The last batch that Redis has comes again, to show that the store still means the same by its number."""
        return place.seq if self._proven else self._last.seq - 1

    def write(self, stored: StoredBatch) -> None:
        if not self._proven:
            if self._last != (stored.seq, stored.time):
                raise self._claim.diverged()
            self._send()
            self._proven = True
            return
        for message in self._format.messages(stored):
            number = self._streams.setdefault(self._stream_of(message.db, message.table), len(self._streams) + 2)
            fields = {"id": message.id, "key": message.key or b"", self._field: message.value or b""}
            fields |= dict(message.headers)
            words = (each.decode() if isinstance(each, bytes) else each for pair in fields.items() for each in pair)
            self._entries.append(entry := pack((number, *words)))
            self._bytes += len(entry)
            self._last = RedisCheckpoint(stored.seq, stored.time)
        if len(self._entries) >= _MOST_ENTRIES or self._bytes >= _MOST_BYTES:
            self._send()

    def flush(self) -> bytes | None:
        if self._entries:
            self._send()
        return self._last.mark if self._proven else self._place.mark

    def delivered(self, written: int) -> int:
        return written if self._proven else self._place.seq

    def idle(self) -> None:
        if self._link.call("GET", self._key) != self._held:
            raise SinkRewinds

    def close(self) -> None:
        self._forget()
        self._link.close()

    def _send(self) -> None:
        keys = [self._key, *self._streams]
        cursor = self._claim.value(self._place.stream, self._last)
        wrong = self._link.call("EVAL", _ADD, len(keys), *keys, self._held, cursor, self._maxlen, *self._entries)
        if wrong == 1:
            raise SinkRewinds  # `open` tells what became of the cursor.
        if wrong:
            raise TailraceError(
                f"the key {keys[wrong - 1]!r} in {self._cursor} is not a stream, so it is left as it is.\n"
                "Remove it, or choose other keys with ?stream=TEMPLATE, and run again: it resumes with nothing lost."
            )
        self._held, self._claim.is_made = cursor, True
        self._forget()

    def _forget(self) -> None:
        self._entries: list[bytes] = []
        self._streams: dict[str, int] = {}
        self._bytes = 0

    def _fill(self, db: str, table: str | None) -> str:
        parts = {"name": self._name, "db": db or "", "table": table or ""}
        stream = _PART.sub(lambda found: parts[found[1]], self._template)
        return stream if table else stream.rstrip(".") or self._name


def _risks(info: Mapping[str, object]) -> list[str]:
    """The ways in which a server that gives this answer to INFO can lose entries."""
    risks = []
    if info.get("aof_enabled") == 0:
        risks.append("has appendonly off, so it forgets entries if it is killed. That would halt the cluster.")
    if info.get("maxmemory") != 0 and (policy := str(info.get("maxmemory_policy"))).startswith("allkeys"):
        risks.append(
            f"has maxmemory-policy {policy}, so when it is full it deletes whole streams, and Tailrace cannot tell. "
            "Set that to noeviction."
        )
    if not {"aof_enabled", "maxmemory_policy"} <= info.keys():
        risks.append(
            "does not show whether it can lose entries. Let the user run INFO, "
            "or see for yourself that appendonly is yes and maxmemory-policy is noeviction."
        )
    return risks
