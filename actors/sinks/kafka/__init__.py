"""The destination for Kafka. Consumers that read only committed messages get each change exactly once."""

import importlib.util

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.extras import missing
from tailrace.actors.sinks.base import Capabilities, Destination
from tailrace.actors.sinks.kafka.settings import KafkaUrl
from tailrace.actors.sinks.url import split_options
from tailrace.actors.store.location import StateLocation

CAPABILITIES = Capabilities()


def capabilities_for(url: str) -> Capabilities:
    """Declare whether the sink writes a file of dead letters."""
    return CAPABILITIES._replace(uses_local_disk="dead-letters" in split_options(url)[1])


def cursor_of(url: str, location: StateLocation) -> str:
    """Name the cursor by the brokers and the URL's name."""
    return str(KafkaUrl.parse(url))


def sink_for(url: str, config: PipelineConfig) -> Destination:
    """Return the sink, which needs the extra `kafka`."""
    if not importlib.util.find_spec("confluent_kafka"):
        raise missing("kafka", "a kafka:// destination needs confluent-kafka")
    from tailrace.actors.sinks.kafka.sink import KafkaSink

    return KafkaSink(KafkaUrl.parse(url), config)
