"""Makes a destination's messages, with the schema ids that its format asks for."""

import logging
from collections.abc import Callable, Mapping
from typing import Protocol
from urllib.parse import quote

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.options import format_choice
from tailrace.actors.sinks.schema_registry.recent_ddl import RecentDdl
from tailrace.actors.sinks.schema_registry.settings import RegistrySettings
from tailrace.actors.sinks.schema_registry.subjects import SchemaRefusedError, Subjects
from tailrace.protocol.errors import TailraceError, command
from tailrace.protocol.formats import REGISTRY_OPTIONS, Format, Message, SchemaRequest
from tailrace.protocol.state.checkpoint import ResumeState, with_note
from tailrace.protocol.state.store_metadata import StoredBatch

logger = logging.getLogger(__name__)

_MAX_STATEMENTS_SHOWN = 3
_SHARED_TOPIC_HINT = (
    "If several tables share the topic, give each its own subjects: add "
    "key.subject.name.strategy=TopicRecordNameStrategy&value.subject.name.strategy=TopicRecordNameStrategy to the URL."
)
_WHY_ABSENT = (
    "Either binlog_row_image is not FULL, or a handler sets a new column in only one image, "
    "and does not call row.add_column(NAME, TYPE)."
)
_WHY_RETYPED = "Either a handler set it, or it is beyond the range of the format's time.precision.mode."
_NO_KNOWN_CAUSE = (
    "No DDL is known to be the cause. The subject's version may come from another producer, from other options or "
    "handlers, or from a row image that lacked columns. If a handler adds a column, its type follows each batch's "
    "values, and is text where all are None, unless the handler calls row.add_column(NAME, TYPE)."
)


class TopicSink(Protocol):
    """What the encoder needs of a `Destination` whose messages go to topics or streams."""

    flush_now: Callable[[], None]

    def topic_of(self, request: SchemaRequest) -> str:
        """Return the topic or stream of the messages that will have this schema."""

    def rerouting_hint(self, request: SchemaRequest) -> str:
        """Return how to send those messages to another topic, as a sentence that starts in lower case, if one can."""


class MessageEncoder:
    """What a sink calls in place of its format's `messages`. This class serves a format that needs no registry."""

    def __init__(self, format: Format) -> None:
        self._format = format

    def check(self) -> None:
        """Raise if the registry cannot be used. Register nothing."""

    def open(self, state: ResumeState) -> None:
        """Prepare for the batch after `state.seq`."""

    def messages(self, stored: StoredBatch) -> list[Message]:
        """Return the batch's messages. This may flush the sink, so call it before any part of the batch is written."""
        return self._format.messages(stored)

    def resume_token(self, token: bytes) -> bytes:
        """Return the sink's own token, together with what the next `open` needs."""
        return token


class RegistryEncoder(MessageEncoder):
    """Flushes the sink before each request, so that no earlier change or open transaction waits for the registry."""

    def __init__(self, format: Format, settings: RegistrySettings, sink: TopicSink) -> None:
        super().__init__(format)
        self._settings, self._sink = settings, sink
        self._subjects = Subjects(settings)
        self._ids: dict[tuple[str, str], int] = {}
        self._recent = RecentDdl()
        self._stored: StoredBatch | None = None
        """The batch that is being encoded."""
        format.schema_id = self._schema_id

    def check(self) -> None:
        self._subjects.check()

    def open(self, state: ResumeState) -> None:
        self._recent = RecentDdl.unpack(state.note)

    def messages(self, stored: StoredBatch) -> list[Message]:
        self._stored = stored
        messages = self._format.messages(stored)
        self._recent, self._stored = self._recent.after(stored.batch, is_accepted=True), None
        return messages

    def resume_token(self, token: bytes) -> bytes:
        return with_note(token, self._recent.pack())

    def _schema_id(self, request: SchemaRequest) -> int:
        key = (self._settings.subject(request, self._sink.topic_of(request)), request.schema)
        if key not in self._ids:
            self._sink.flush_now()
            try:
                self._ids[key] = self._subjects.id_of(*key)
            except SchemaRefusedError as refusal:
                raise self._explained(refusal, request, key[0]) from None
        return self._ids[key]

    def _explained(self, refusal: SchemaRefusedError, request: SchemaRequest, subject: str) -> TailraceError:
        owner = f"{request.db}.{request.table}" if request.table else self._sink.topic_of(request)
        lines = [f"the {'key' if request.is_key else 'value'} schema of {owner} {refusal.message}"]
        recent = self._recent.after(self._stored.batch, is_accepted=False) if self._stored else self._recent
        for statement in recent.of(request.db, request.table)[-_MAX_STATEMENTS_SHOWN:]:
            lines.append(f"The table was changed at {statement.position} by: {statement.sql}")
        if request.absent:
            lines.append(f"A row image lacks {', '.join(request.absent)}. {_WHY_ABSENT}")
        if request.retyped:
            lines.append(f"A value of {', '.join(request.retyped)} does not fit the column's type. {_WHY_RETYPED}")
        ways = ["Register the schema, which the run's log has, or let Tailrace register schemas."]
        if refusal.code == "registry.incompatible":
            ways = self._ways_on(request, subject)
            if refusal.has_other_record:
                ways.insert(0, _SHARED_TOPIC_HINT)
            elif len(lines) == 1:
                lines.append(_NO_KNOWN_CAUSE)
        ways.append(f"Nothing is lost. Then run again, or if Tailrace is still running: {command('resume')}")
        return TailraceError("\n".join(lines), code=refusal.code, hint="\n".join(ways))

    def _ways_on(self, request: SchemaRequest, subject: str) -> list[str]:
        """A schema that depends on the row would soon be refused again, also in a new subject."""
        depends_on_row = request.absent or request.retyped
        until = "while such rows come" if depends_on_row else "until it is registered"
        ways = [
            f"If the consumers can read the new schema, turn off the subject's check {until}: "
            f'send the registry PUT /config/{quote(subject, safe="")} with {{"compatibility": "NONE"}}.'
        ]
        if not depends_on_row and self._settings.subject_has_topic(request):
            rerouting = self._sink.rerouting_hint(request)
            ways += [f"Or start a new subject: {rerouting}"] * bool(rerouting)
        return ways


def encoder_for(format: Format, options: Mapping[str, str], config: PipelineConfig, sink: TopicSink) -> MessageEncoder:
    """Check the registry's options, and return the encoder. `options` are all those of the destination's URL."""
    if format.uses_registry:
        return RegistryEncoder(format, RegistrySettings(format_choice(options, config)[1]), sink)
    for key in sorted(options.keys() & REGISTRY_OPTIONS):
        logger.warning("%s has no effect without Avro. Add serializer=avro, or remove it.", key)
    return MessageEncoder(format)
