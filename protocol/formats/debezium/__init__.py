"""The `debezium` output format. Its options have Debezium's names."""

OPTIONS = {
    "schemas": "lines",
    "topic.prefix": "lines",
    "topic.delimiter": "lines",
    "topic.naming.strategy": "lines",
    "decimal.handling.mode": "lines",
    "bigint.unsigned.handling.mode": "lines",
    "tombstones.on.delete": "messages",
    "skipped.operations": "lines",
    "schema.registry.url": "secret",
    "schema.registry.basic.auth.user.info": "secret",
    "schema.registry.basic.auth.user.info-file": "registry",
    "schema.registry.bearer.auth.token": "secret",
    "schema.registry.bearer.auth.token-file": "registry",
    "schema.registry.ssl-ca": "registry",
    "schema.registry.ssl-cert": "registry",
    "schema.registry.ssl-key": "registry",
    "auto.register.schemas": "registry",
    "key.subject.name.strategy": "registry",
    "value.subject.name.strategy": "registry",
}
