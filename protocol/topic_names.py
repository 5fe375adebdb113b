"""Kafka allows only some characters in a topic's name."""

import re


def with_legal_characters(topic: str) -> str:
    """Replace each character that Kafka forbids with an underscore, as Debezium does."""
    return re.sub(r"[^A-Za-z0-9._-]", "_", topic)
