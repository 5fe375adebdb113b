"""Kafka topics that hold each change exactly once, for consumers that read only what is committed."""

import importlib.util

from tailrace.actors.extras import missing
from tailrace.actors.folders import StateFolder
from tailrace.actors.plan import Plan
from tailrace.actors.sinks.destinations import format_of, format_options
from tailrace.actors.sinks.kafka.address import Address
from tailrace.actors.sinks.sink import Sink


def cursor_of(url: str, folder: StateFolder) -> str:
    return str(Address.parse(url))


def sink_for(url: str, plan: Plan) -> Sink:
    if not importlib.util.find_spec("confluent_kafka"):
        raise missing("kafka", "a kafka:// destination needs confluent-kafka")
    from tailrace.actors.sinks.kafka.settings import Settings
    from tailrace.actors.sinks.kafka.sink import KafkaSink

    address = Address.parse(url)
    format, options = format_of(address.options, plan, ignored=())
    settings = Settings.of(address, options, format.topic, format_options(format))
    return KafkaSink(format, settings, StateFolder(plan.state))
