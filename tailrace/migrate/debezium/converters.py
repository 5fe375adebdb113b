"""Kafka Connect's converters, and Debezium's custom converters of column types, become options of the format."""

import re

from tailrace.migrate.migration import Migration

_KINDS = {
    "org.apache.kafka.connect.json.JsonConverter": "json",
    "JsonConverter": "json",
    "io.confluent.connect.avro.AvroConverter": "avro",
    "AvroConverter": "avro",
    "io.apicurio.registry.utils.converter.AvroConverter": "apicurio",
    "org.apache.kafka.connect.storage.StringConverter": "string",
    "StringConverter": "string",
    "org.apache.kafka.connect.converters.ByteArrayConverter": "bytes",
    "io.debezium.converters.BinaryDataConverter": "bytes",
    "io.debezium.converters.ByteBufferConverter": "bytes",
}
_SERVER_KINDS = {"json": "json", "jsonbytearray": "json", "avro": "avro", "simplestring": "string", "binary": "bytes"}
_LIKE_CONFLUENT = {"as-confluent": "true", "headers.enabled": "false", "use-id": "contentid"}
"""With these settings, Apicurio's converter starts a message as Confluent's does."""
_STRATEGIES = r"io\.confluent\.kafka\.serializers\.subject\."


class ConverterSettings:
    """The settings of the converter of keys or of values."""

    def __init__(self, old: Migration, side: str, is_server: bool) -> None:
        self.old, self.side, self.key = old, side, f"{side}.converter"
        self._prefixes = [f"{self.key}.", *["debezium.format."] * is_server]
        named = old.take(self.key)
        self.kind = _SERVER_KINDS.get(named.lower() or "json") if is_server else _KINDS.get(named or "JsonConverter")
        if self.kind == "avro" and is_server and self.peek("apicurio.registry.url"):
            self.kind = "apicurio"
        if not is_server and named:
            self._keep_own_settings()
        elif not is_server and len(old.files) == 1 and old.under(self._prefixes[0]):
            old.warnings.append(
                f"Kafka Connect ignores {self.key}.* in a connector that does not set {self.key}. They are converted "
                f"all the same. To get the {side}s that consumers have now, give the worker's properties too."
            )

    def _keep_own_settings(self) -> None:
        """Kafka Connect gives a converter only the settings that stand beside its class."""
        own = next(file for file in self.old.files if file.get(self.key, "").strip())
        for key in [self._prefixes[0] + rest for rest in self.old.under(self._prefixes[0])]:
            if own.get(key) != self.old.given[key]:
                self.old.ignore(key, f"Kafka Connect ignores it, since another file sets {self.key}")
                if own.get(key, "").strip():
                    self.old.given[key] = own[key]

    def keys(self, name: str) -> list[str]:
        """Return the keys under which a setting may be given."""
        return [prefix + name for prefix in self._prefixes]

    def peek(self, name: str) -> str:
        """Return a setting's value without taking it."""
        return next(filter(None, map(self.old.given.get, self.keys(name))), "").strip()

    def take(self, name: str) -> str:
        """Take a setting."""
        return self.old.take(*self.keys(name))

    def registry_options(self) -> dict[str, str]:
        """Return the format's options for the registry of an Avro converter."""
        return self._apicurio() if self.kind == "apicurio" else self._confluent()

    def _confluent(self) -> dict[str, str]:
        old = self.old
        options = {"schema.registry.url": old.require(*reversed(self.keys("schema.registry.url")))}
        for name in ("basic.auth.user.info", "bearer.auth.token"):
            options[f"schema.registry.{name}"] = old.carry(*self.keys(name), *self.keys(f"schema.registry.{name}"))
        for prefix in self._prefixes:
            for source, values in (("basic", ("user_info", "url")), ("bearer", ("static_token",))):
                for value in values:
                    old.take_if_equal({f"{prefix}{source}.auth.credentials.source": value})
        if self.peek("schema.registry.ssl.truststore.type").upper() == "PEM":
            self.take("schema.registry.ssl.truststore.type")
            options["schema.registry.ssl-ca"] = old.carry(*self.keys("schema.registry.ssl.truststore.location"))
        options["auto.register.schemas"] = self.take("auto.register.schemas")
        strategy = f"{self.side}.subject.name.strategy"
        if re.fullmatch(_STRATEGIES + "(Topic|Record|TopicRecord)NameStrategy", self.peek(strategy)):
            options[strategy] = self.take(strategy).rpartition(".")[2]
        return options

    def _apicurio(self) -> dict[str, str]:
        old, prefix = self.old, "apicurio.registry."
        if all(self.peek(prefix + name).lower() == value for name, value in _LIKE_CONFLUENT.items()):
            old.accept(*(key for name in _LIKE_CONFLUENT for key in self.keys(prefix + name)))
        else:
            old.skip(
                self.key, "MESSAGES WILL DIFFER: they start as Confluent's do, with a 4-byte content id and no header"
            )
        url = old.require(*reversed(self.keys(f"{prefix}url")))
        url, is_known = re.subn(r"/apis/registry/v[23]/?$", "/apis/ccompat/v7", url)
        if not is_known:
            old.warnings.append("schema.registry.url in `format` must be Apicurio's Confluent API, /apis/ccompat/v7.")
        user, password = (
            old.carry(*self.keys(f"apicurio.auth.{name}"), *self.keys(f"{prefix}auth.{name}"))
            for name in ("username", "password")
        )
        return {
            "schema.registry.url": url,
            "schema.registry.basic.auth.user.info": user and f"{user}:{password}",
            "auto.register.schemas": self.take(f"{prefix}auto-register") or "false",
        }


def convert(old: Migration, options: dict[str, str], is_server: bool) -> None:
    """Add to the format's options."""
    _column_types(old, options)
    if not is_server:
        is_json = old.given.get("header.converter", "").strip().endswith("JsonConverter")
        options["header.serializer"] = "json" if is_json else "simple"
        if is_json and old.given.get("header.converter.schemas.enable", "").strip().lower() == "false":
            old.accept("header.converter", "header.converter.schemas.enable")
    old.take_if_equal(
        {"header.converter": "json" if is_server else "org.apache.kafka.connect.storage.SimpleHeaderConverter"}
    )
    values, keys = (ConverterSettings(old, side, is_server) for side in ("value", "key"))
    for converter, prefix in ((values, ""), (keys, "key.")):
        if converter.kind is None:
            old.skip(
                converter.key, f"{converter.side.upper()}S WILL DIFFER: there is no such converter, so they are JSON"
            )
        wanted = _options_of(converter, options)
        for name in ("serializer", "schemas"):
            # An option for keys defaults to the same option for values.
            if name in wanted and wanted[name] != options.get(name, "json" if name == "serializer" else None):
                wanted[prefix + name] = wanted.pop(name)
            else:
                wanted.pop(name, None)
        old.add_options("debezium", options, wanted, converter.key)
        if converter.kind == "string" and "outbox.predicate" in options:
            old.skip(
                converter.key, "OTHER TABLES WILL DIFFER: only the outbox's messages are text, and the rest is JSON"
            )


def _options_of(converter: ConverterSettings, options: dict[str, str]) -> dict[str, str]:
    old = converter.old
    if converter.kind == "string":
        return {"serializer": "string"}
    if converter.kind == "bytes":
        delegate = "delegate.converter.type"
        if converter.peek(delegate).endswith("JsonConverter"):
            converter.take(delegate)
        return {"serializer": "bytes", "schemas": converter.take(f"{delegate}.schemas.enable").lower() or "true"}
    if converter.kind in ("avro", "apicurio"):
        wanted = {key: value for key, value in converter.registry_options().items() if value}
        for key in [key for key in wanted if key in options]:
            if wanted.pop(key) != options[key] and not options[key].startswith("${"):
                old.skip(converter.key, f"keys and values share one {key}, which is that of the values")
        return {"serializer": "avro", **wanted}
    if not (schemas := converter.take("schemas.enable").lower()) and converter.side == "value":
        old.warnings.append("Schemas are on, as by default in Debezium. If your worker turns them off, edit `format`.")
    if not schemas and converter.key not in old.given and converter.side == "key" and options.get("schemas") == "false":
        old.warnings.append("Keys have schemas, as by default. If your worker turns them off, remove key.schemas.")
    return {"serializer": "json", "schemas": "false" if schemas == "false" else "true"}


def _column_types(old: Migration, options: dict[str, str]) -> None:
    for name in filter(None, map(str.strip, old.take("converters").split(","))):
        kind = old.take(f"{name}.type")
        if re.fullmatch(r"io\.debezium\..*\.TinyIntOneToBooleanConverter", kind) and "boolean" not in options:
            given = {f"boolean.{key}": old.take(f"{name}.{key}") for key in ("selector", "length.checker")}
            wanted = {"boolean": "true"} | {key: value for key, value in given.items() if value}
            old.add_options("debezium", options, wanted, f"{name}.type")
            continue
        old.accept(*(f"{name}.{key}" for key in old.under(f"{name}.")))
        if re.search(r"^io\.debezium\.|(Date|Time)\w*$", kind):
            old.skip(
                f"{name}.type", "MESSAGES WILL DIFFER: this converter does not run; a handler can change the values"
            )
        else:
            old.refuse("converters", "a custom converter may hide values; write a handler that does its work")
