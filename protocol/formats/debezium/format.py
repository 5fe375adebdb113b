"""The `debezium` format: the messages of Debezium's MySQL connector, as Kafka Connect's converters write them."""

from collections.abc import Mapping
from functools import partial

from tailrace.protocol.batch.table_cache import cached
from tailrace.protocol.formats import Format, Message
from tailrace.protocol.formats.debezium._debezium import DebeziumTable, MessagePlan, RowWriter
from tailrace.protocol.formats.debezium.converters import Converter
from tailrace.protocol.formats.debezium.key_rewriter import key_rewriter_for
from tailrace.protocol.formats.debezium.metadata_topics import MetadataTopics
from tailrace.protocol.formats.debezium.settings import DebeziumSettings
from tailrace.protocol.formats.debezium.tables import TableSchemas
from tailrace.protocol.formats.debezium.templates import template_of
from tailrace.protocol.formats.shards import warn_of_shards
from tailrace.protocol.state.store_metadata import StoredBatch


class DebeziumFormat(Format):
    """Writes a message for each row, and a tombstone after each delete unless that is turned off."""

    name = "debezium"
    has_logical_tables = True

    def __init__(self, options: Mapping[str, str]) -> None:
        settings = DebeziumSettings.parse(options)
        self.topic = settings.naming.delimiter.join((options.get("topic.prefix", "{name}"), "{db}", "{table}"))
        self.legal_topic = settings.naming.legal_topic
        self.uses_registry = settings.keys.is_avro or settings.values.is_avro
        self.is_binary = self.uses_registry or settings.values.serializer != "json"
        self._rewriter = key_rewriter_for(options, settings, self)
        if self._rewriter:
            settings = settings._replace(keys=self._rewriter.GIVEN)
        self._unwrap = settings.unwrap
        self._keys = Converter(settings.keys, self, is_key=True)
        self._values = Converter(settings.values, self, is_key=False)
        prepare = cached(partial(DebeziumTable, partial(TableSchemas, settings, self._keys, self._values)))
        templates = [template_of(settings, has_transaction=each) for each in (False, True)]
        self._plan = MessagePlan(settings, prepare, *templates)
        self._metadata = MetadataTopics(options, settings, self._keys, self._values)
        self.heartbeat_interval = self._metadata.heartbeat_interval

    def check_lines(self) -> None:
        if self._unwrap:
            self._unwrap.check_lines()

    def lines(self, stored: StoredBatch) -> bytes:
        lines = RowWriter(stored, self._plan).lines()
        warn_of_shards(stored, self.name)
        return lines

    def messages(self, stored: StoredBatch) -> list[Message]:
        observer = self._metadata.observer(stored, self.state)
        messages = RowWriter(stored, self._plan, observer).messages()
        if self._rewriter:
            messages = list(map(self._rewriter.rewritten, messages))
        self.state = observer.state if observer else ""
        warn_of_shards(stored, self.name)
        return messages

    def heartbeat(self, time: float) -> Message:
        message = self._metadata.heartbeat(time)
        return self._rewriter.rewritten(message) if self._rewriter else message
