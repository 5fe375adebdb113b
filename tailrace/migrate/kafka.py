"""This module converts the settings of Kafka's Java producer to a kafka:// URL."""

import re
from collections.abc import Sequence

from tailrace.migrate.migration import NOT_NEEDED, Migration, query

REASONS = {
    r".*ssl\.(trust|key)store\..*|.*ssl\.key\.password": (
        "export the store to PEM, and add ssl.ca.location, ssl.certificate.location and ssl.key.location to `to`"
    ),
    r"(kafka|producer)\.(.*\.)?(acks|retries|batch\.size|buffer\.memory|max\.in\.flight\..*|.*serializer)": NOT_NEEDED,
}
_SAME_IN_LIBRDKAFKA = ("compression.type", "linger.ms", "client.id")
_LOGIN = re.compile(r"""\b(username|password)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'([^']*)')""")


def kafka_url(old: Migration, brokers: str, prefixes: Sequence[str], name: str, topic: str = "") -> str:
    """Return the URL. Its `name` separates the cursors of several streams that are migrated to the same brokers."""

    def keys(key: str) -> list[str]:
        return [prefix + key for prefix in prefixes]

    options = {"topic": topic} | {name: old.take(*keys(name)) for name in _SAME_IN_LIBRDKAFKA}
    options["security.protocol"] = protocol = old.take(*keys("security.protocol")).upper()
    if protocol.startswith("SASL"):
        options["sasl.mechanisms"] = old.take(*keys("sasl.mechanism")) or "GSSAPI"
        login = _LOGIN.findall(old.take(*keys("sasl.jaas.config")))
        options |= {f"sasl.{name}": re.sub(r"\\(.)", r"\1", double) or single for name, double, single in login}
        if not login:
            old.warnings.append("Kafka's login was not found. Add librdkafka's sasl.* settings to `to`.")
            for key in keys("sasl.jaas.config"):
                old.skip(key, "only a user and a password are migrated")
    hosts = (broker.strip().rpartition("://")[2] for broker in brokers.split(",") if broker.strip())
    name = re.sub(r"^\W|[^\w.-]", "_", name, flags=re.A)[:200]
    return f"kafka://{','.join(hosts)}/{name}{query(options)}"
