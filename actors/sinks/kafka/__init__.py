"""Kafka topics that hold each change exactly once, for consumers that read only what is committed."""

import importlib.util

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.extras import missing
from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.sinks.base import Capabilities, Destination
from tailrace.actors.sinks.kafka.url import KafkaUrl
from tailrace.actors.sinks.options import format_of, format_options

CAPABILITIES = Capabilities()


def cursor_of(url: str, folder: StateFolder) -> str:
    return str(KafkaUrl.parse(url))


def sink_for(url: str, config: PipelineConfig) -> Destination:
    if not importlib.util.find_spec("confluent_kafka"):
        raise missing("kafka", "a kafka:// destination needs confluent-kafka")
    from tailrace.actors.sinks.kafka.settings import KafkaSettings
    from tailrace.actors.sinks.kafka.sink import KafkaSink

    address = KafkaUrl.parse(url)
    format, options = format_of(address.options, config, ignored=())
    settings = KafkaSettings.of(address, options, format.topic, format_options(format))
    return KafkaSink(format, settings, StateFolder(config.state))
