"""Appends messages to Redis streams, and moves a checkpoint in Redis atomically with them."""

import logging
import re
import shlex
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import chain

import msgpack

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.base import Destination, RewindRequested, UnavailableError
from tailrace.actors.sinks.fence import WriterFence
from tailrace.actors.sinks.options import format_of, format_options, invalid_option, label, option, reject_unknown
from tailrace.actors.sinks.redis import checkpoint
from tailrace.actors.sinks.redis.connection import TLS_OPTIONS, RedisConnection
from tailrace.actors.sinks.schema_registry.encoder import encoder_for
from tailrace.actors.sinks.url import DestinationUrl
from tailrace.actors.store.location import locate
from tailrace.actors.store.opening import cursor_command
from tailrace.protocol import quantities
from tailrace.protocol.errors import TailraceError, command
from tailrace.protocol.formats import PARTITION_OPTIONS, SECRET_OPTIONS, Message, SchemaRequest
from tailrace.protocol.state.checkpoint import Checkpoint, RefusalReason, ResumeState
from tailrace.protocol.state.store_metadata import StoredBatch
from tailrace.protocol.urls import HostPort

logger = logging.getLogger(__name__)

_CHECKPOINT_PREFIX = "tailrace:cursor:"
_OPTIONS = ("stream", "name", "field", "maxlen", "password-file", *TLS_OPTIONS)
_PLACEHOLDER = re.compile(r"\{(name|db|table)\}")
_MAX_ENTRIES = 2000
_MAX_BYTES = 1 << 20

_APPEND_SCRIPT = """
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
"""Returns the index of a key that is not as expected. MULTI would move the checkpoint even after a failed XADD."""


class RedisSink(Destination):
    """Keeps its checkpoint in a key of its own. Each write compares that key first, which fences it."""

    def __init__(self, url: DestinationUrl, server: HostPort, db: int, cursor: str, config: PipelineConfig) -> None:
        self._format, options = format_of(url.options(), config, PARTITION_OPTIONS)
        known, has_secret = (*format_options(self._format), *_OPTIONS), url.options().keys() & SECRET_OPTIONS
        reject_unknown(options, known, "a Redis destination", quote=not has_secret)
        self._encoder = encoder_for(self._format, url.options(), config, self)
        self._connection = RedisConnection(url, server, db, cursor)
        self._cursor = cursor
        self._location = locate(config.state)
        self.heartbeat_interval = self._format.heartbeat_interval
        self._name = options.get("name", "tailrace")
        self._key = f"{_CHECKPOINT_PREFIX}{self._name}" + (config.name and f":{config.name}")
        self._template = options.get("stream", self._format.topic)
        if not self._template or re.search(r"[{}\ud800-\udfff]", _PLACEHOLDER.sub("", self._template)):
            raise invalid_option("stream", "takes a name, which may contain {name}, {db} and {table}")
        self._field = option(options, "field", label) or "value"
        if self._field in ("id", "key"):
            raise invalid_option("field", "cannot be id or key, which every entry has", "Choose another name.")
        self._maxlen = option(options, "maxlen", quantities.whole(1, 10**15)) or 0
        # Redis's msgpack has no type for bytes, and takes any bytes as a string.
        self._pack = msgpack.Packer(use_bin_type=False, unicode_errors="surrogateescape").pack
        self._stream_of = lru_cache(4096)(self._stream_name)
        self.fence: WriterFence = WriterFence(cursor, self._hint_for)
        self._clear_buffer()

    def check(self) -> None:
        found = self.read_checkpoint()
        if not self._location.has_store():
            self.fence.check_unused(found)
        try:
            info = self._connection.call("INFO")
        except UnavailableError:
            raise
        except TailraceError:
            info = {}
        for risk in _risks(info):
            logger.warning("%s %s", self._cursor, risk)
        self._encoder.check()

    def probe(self, state: ResumeState | None) -> None:
        if state:
            self._checkpoint = self.fence.resume(self.read_checkpoint(), state, checkpoint.decode_token(state))

    def open(self, state: ResumeState) -> None:
        self._encoder.open(state)
        self.probe(state)
        self._format.state = self._checkpoint.format_state
        # A run that may still be refused must not fence the one that is writing.
        if self.fence.is_verified:
            self._send()

    def digest_of(self, stored: StoredBatch) -> int:
        return stored.time

    def write(self, stored: StoredBatch) -> None:
        if self.fence.verify(stored.seq, stored.time):
            self._send()
            return
        messages = self._encoder.messages(stored)
        self._add(messages)
        if messages or stored.recovery or self._format.state != self._checkpoint.format_state:
            after = stored.checkpoint_after(self._checkpoint, stored.time)
            self._checkpoint = after._replace(format_state=self._format.state)
        if len(self._entries) >= _MAX_ENTRIES or self._bytes >= _MAX_BYTES:
            self._send()

    def heartbeat(self, time: float) -> None:
        self._add([self._format.heartbeat(time)])

    def _add(self, messages: list[Message]) -> None:
        for message in messages:
            stream = self._stream_of(message.db, message.table, message.topic)
            number = self._streams.setdefault(stream, len(self._streams) + 2)
            fields = {"id": message.id, "key": message.key or b"", self._field: message.value or b""}
            fields |= {f"header.{name}" if name in fields else name: value or b"" for name, value in message.headers}
            self._entries.append(entry := self._pack((number, *chain.from_iterable(fields.items()))))
            self._bytes += len(entry)

    def flush(self) -> bytes:
        if self._entries or checkpoint.encode(self._checkpoint) != self._stored_value:
            self._send()
        return self._encoder.resume_token(checkpoint.encode_token(self._checkpoint))

    def idle(self) -> None:
        if self._connection.call("GET", self._key) != self._stored_value:
            raise RewindRequested

    def close(self) -> None:
        self._clear_buffer()
        self._connection.close()

    def read_checkpoint(self) -> Checkpoint | None:
        self._stored_value: bytes = self._connection.call("GET", self._key) or b""
        return checkpoint.decode(self._stored_value)

    def topic_of(self, request: SchemaRequest) -> str:
        """Return the stream of the messages that will have this schema."""
        return self._stream_of(request.db, request.table, request.topic)

    def rerouting_hint(self, request: SchemaRequest) -> str:
        """Return how to send those messages to another stream. The template does not apply if the format names it."""
        return "" if request.topic else "send all tables to new streams, by giving the URL another stream=TEMPLATE."

    def _send(self) -> None:
        keys, value = [self._key, *self._streams], checkpoint.encode(self._checkpoint)
        arguments = (self._stored_value, value, b"%d" % self._maxlen, *self._entries)
        bad_key = self._connection.call("EVAL", _APPEND_SCRIPT, len(keys), *keys, *arguments)
        if bad_key == 1:
            raise RewindRequested  # The next `open` finds out what happened to the checkpoint.
        if bad_key:
            message = f"the key {keys[bad_key - 1]!r} in {self._cursor} is not a stream, so it is left as it is."
            hint = (
                "Rename or remove that key. Or choose other keys with ?stream=TEMPLATE, or with the format's option "
                "if that names the stream. The next run loses nothing."
            )
            raise TailraceError(message, code="redis.wrong_key_type", hint=hint)
        self._stored_value, self.fence.is_acquired = value, True
        self._clear_buffer()

    def _clear_buffer(self) -> None:
        self._entries: list[bytes] = []
        self._streams: dict[str, int] = {}
        self._bytes = 0

    def _stream_name(self, db: str, table: str | None, chosen: str | None = None) -> str:
        if chosen is not None:
            # A format may take the name from a row, and no value of a row may reach a checkpoint.
            stream = chosen.replace("{name}", self._name)
            return f"_{stream}" if stream.startswith(_CHECKPOINT_PREFIX) else stream
        parts = {"name": self._name, "db": db or "", "table": table or ""}
        stream = _PLACEHOLDER.sub(lambda found: parts[found[1]], self._template)
        return stream if table else stream.rstrip(".") or self._name

    def _hint_for(self, reason: RefusalReason) -> str:
        add, delete = cursor_command("add", self._cursor), f"delete the key {self._key} in Redis"
        match reason:
            case RefusalReason.FENCED:
                return "For a second stream, use a new state folder and another --name."
            case RefusalReason.FOREIGN | RefusalReason.TAKEN_OVER:
                return f"For a second stream, choose another --name. Or, to replace the other stream, {delete}."
            case RefusalReason.AHEAD:
                return f"To go on from this folder, which adds those changes a second time, {delete}, and run: {add}"
        snapshot = command(f"snapshot '*.*' --for {shlex.quote(self._cursor)}")
        return f"To go on without the lost changes, and snapshot the tables again, run:\n  {add}\n  {snapshot}"


def _risks(info: Mapping[str, object]) -> Iterator[str]:
    """Describe each way in which a server with this reply to INFO can lose entries."""
    if info.get("aof_enabled") == 0:
        yield "has appendonly off, so it loses entries if it is killed. That would park this destination."
    if info.get("maxmemory") != 0 and (policy := str(info.get("maxmemory_policy"))).startswith("allkeys"):
        yield (
            f"has maxmemory-policy {policy}, so when it is full it deletes whole streams, and Tailrace cannot detect "
            "that. Set it to noeviction."
        )
    if not {"aof_enabled", "maxmemory_policy"} <= info.keys():
        yield (
            "does not show whether it can lose entries. Let the user run INFO, "
            "or check yourself that appendonly is yes and maxmemory-policy is noeviction."
        )
