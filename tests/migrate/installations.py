"""Minimal settings of the old tools, and helpers that build Kafka Connect's transforms."""

SECRET = 's3cret "\\é@/#\x7f '
CONNECTOR = {
    "connector.class": "io.debezium.connector.mysql.MySqlConnector",
    "database.hostname": "127.0.0.1",
    "database.user": "cdc",
    "database.password": SECRET,
    "topic.prefix": "eu",
}
CANAL = "canal.instance.master.address=127.0.0.1:3306\ncanal.instance.dbUsername=cdc\n"
CONNECT = "org.apache.kafka.connect.transforms"
UNWRAP = {"type": "io.debezium.transforms.ExtractNewRecordState"}


def topics(pattern, negate=False):
    """A transform's settings that limit it to some topics."""
    predicate = {"type": f"{CONNECT}.predicates.TopicNameMatches", "pattern": pattern}
    return {"predicate": predicate} | ({"negate": "true"} if negate else {})


def chain(**transforms):
    """A connector's settings for these transforms. A `predicate` is given as its settings."""
    settings, predicates = {"transforms": ",".join(transforms)}, []
    for name, transform in transforms.items():
        for key, value in transform.items():
            if key == "predicate":
                predicates.append(f"{name}If")
                settings |= {f"predicates.{name}If.{each}": text for each, text in value.items()}
            settings[f"transforms.{name}.{key}"] = f"{name}If" if key == "predicate" else value
    return settings | ({"predicates": ",".join(predicates)} if predicates else {})
