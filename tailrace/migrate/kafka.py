"""This module converts the settings of Kafka's Java producer to a kafka:// URL."""

import re
from collections.abc import Mapping, Sequence

from tailrace.migrate.migration import NEEDLESS, Migration
from tailrace.migrate.placeholders import PLACEHOLDER, query

_PRODUCER = r"(kafka|producer)\.(.*\.)?"
KEY_STORES = _PRODUCER + r"(ssl\.(trust|key)store\..*|ssl\.key\.password)"
EXPORT_STORE = "export the store to PEM, and add ssl.ca.location, ssl.certificate.location and ssl.key.location to `to`"
REASONS = {
    KEY_STORES: EXPORT_STORE,
    _PRODUCER + r"(acks|retries|enable\.idempotence|max\.in\.flight\..*|transaction.*)": (
        f"{NEEDLESS}: Tailrace writes in transactions, and retries until they are committed"
    ),
    _PRODUCER + r"(batch\.size|buffer\.memory|max\.block\.ms|max\.request\.size|delivery\.timeout\.ms)": (
        f"{NEEDLESS}: Tailrace sizes its own batches, and reads each topic's limit"
    ),
    _PRODUCER + r"\w*\.?serializer": f"{NEEDLESS}: `format` decides the bytes",
    _PRODUCER + r"partitioner\..*": "PARTITIONS WILL DIFFER: Tailrace hashes the key, as the default partitioner does",
    _PRODUCER + r"interceptor\.classes": "Java interceptors do not run",
    r"(kafka|producer)\..*": "if librdkafka has such a setting, add it to `to` (docs/kafka.md)",
}
_HOST_CHECK = "ssl.endpoint.identification.algorithm"
"""Java's clients turn it off with an empty value."""
_SAME_IN_LIBRDKAFKA = (
    *("compression.type", "linger.ms", "client.id", "request.timeout.ms", "retry.backoff.ms"),
    *(_HOST_CHECK, "sasl.kerberos.service.name"),
)
_PEM_FILES = {"truststore": ("ssl.ca.location",), "keystore": ("ssl.certificate.location", "ssl.key.location")}
_LOGIN = re.compile(r"""\b(username|password)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'([^']*)')""")


def kafka_url(old: Migration, brokers: str, prefixes: Sequence[str], name: str, own: Mapping[str, str]) -> str:
    """Return the URL, with Tailrace's `own` options. Its `name` separates streams that share the brokers."""

    def keys(key: str) -> list[str]:
        return [prefix + key for prefix in prefixes]

    options = {**own} | {name: old.take(*keys(name)) for name in _SAME_IN_LIBRDKAFKA}
    if not options[_HOST_CHECK] and old.blank.intersection(keys(_HOST_CHECK)):
        options[_HOST_CHECK] = "none"
    options["security.protocol"] = protocol = old.take(*keys("security.protocol")).upper()
    if protocol.startswith("SASL"):
        options["sasl.mechanisms"] = mechanism = old.take(*keys("sasl.mechanism")) or "GSSAPI"
        if mechanism == "AWS_MSK_IAM":
            options["sasl.mechanisms"] = "SCRAM-SHA-512"
            for key in keys("sasl.mechanism"):
                old.skip(
                    key, "IAM IS NOT SUPPORTED; create a SCRAM user, and add sasl.username and sasl.password to `to`"
                )
        options |= _login(old, keys("sasl.jaas.config"))
    for store, names in _PEM_FILES.items():
        if next(filter(None, map(old.given.get, keys(f"ssl.{store}.type"))), "").strip().upper() == "PEM":
            old.take(*keys(f"ssl.{store}.type"))
            options |= dict.fromkeys(names, old.carry(*keys(f"ssl.{store}.location")))
    if options.get("ssl.key.location"):
        options["ssl.key.password"] = old.carry(*keys("ssl.key.password"), verbatim=True)
    hosts = (broker.strip().rpartition("://")[2] for broker in brokers.split(",") if broker.strip())
    name = re.sub(r"^\W|[^\w.-]", "_", name, flags=re.A)[:200]
    return f"kafka://{','.join(hosts)}/{name}{query(options)}"


def _login(old: Migration, keys: Sequence[str]) -> dict[str, str]:
    key = next((key for key in keys if key in old.given), "")
    text = old.given.get(key, "").strip()
    login = {name: re.sub(r"\\(.)", r"\1", double) or single for name, double, single in _LOGIN.findall(text)}
    if PLACEHOLDER.fullmatch(text):
        login = {name: f"${{SASL_{name.upper()}}}" for name in ("username", "password")}
    if not login:
        old.warnings.append("Kafka's login was not found. Add librdkafka's sasl.* settings to `to`.")
        old.skip(key, "only a user and a password are migrated")
    old.accept(key)
    return {f"sasl.{name}": old.with_references(f"sasl.{name}", value) for name, value in login.items()}
