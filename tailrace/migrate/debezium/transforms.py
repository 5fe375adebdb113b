"""Kafka Connect's transforms become format options, routing rules, table filters and handlers."""

import re
from collections.abc import Callable, Iterator, Sequence

from tailrace.actors.sinks.kafka.routes import TopicRoute
from tailrace.migrate.debezium import columns
from tailrace.migrate.debezium.predicates import Predicate, predicate_of
from tailrace.migrate.debezium.reasons import HARMLESS_TRANSFORMS, OTHER_KEYS
from tailrace.migrate.migration import NEEDLESS, Migration
from tailrace.migrate.patterns import ANY, ONE, TablePattern, is_literal
from tailrace.protocol.errors import UsageError
from tailrace.protocol.formats import FORMAT_OPTIONS
from tailrace.protocol.formats.debezium.unwrap import DELETE_MODE, UnwrapSettings
from tailrace.protocol.topic_names import with_legal_characters

_CONNECT, _DEBEZIUM = "org.apache.kafka.connect.transforms.", "io.debezium.transforms."
_OUTBOX = f"{_DEBEZIUM}outbox.EventRouter"
_OLDER_DELETES = ("delete.handling.mode", "drop.tombstones")
_LOGICAL_SETTINGS = r"topic\.(regex|replacement)|key\.(enforce\.uniqueness|field\..*)|schema\.name\.adjustment\.mode"
_HIDES_KEYS = ("MaskField$Key", "ReplaceField$Key")
_HANDLER = "use a built-in handler (docs/built-in-handlers.md), or write one"


def is_version_1(old: Migration) -> bool:
    """Return whether the settings are for a Debezium before 2.0, which needs topic.prefix."""
    return "topic.prefix" not in old.given and "database.server.name" in old.given


class TransformChain:
    """Converts the transforms in their order. Tailrace hides columns, then unwraps rows, and routes last."""

    def __init__(self, old: Migration, options: dict[str, str], tables: Sequence[TablePattern]) -> None:
        self._old, self._options, self._tables = old, options, tables
        self.routes: dict[str, str] = {}
        """The options for the kafka:// URL."""
        self.exclusions: list[str] = []
        """Patterns for `tables`."""
        self.handlers_before_key = 0
        """This many handlers precede a ValueToKey, so its key has the values that they leave."""
        self.has_same_keys = "message.key.columns" in options or "message.key.columns" not in old.given
        """Every setting and transform that chooses the keys is converted."""
        self._rules: dict[str, TopicRoute] = {}
        self._changed_topics = self._changed_fields = False
        """An earlier transform has given the messages other topics, or other fields."""
        self._unwraps_all = False
        self._unwrap_predicate = Predicate()
        self._prefix, self._predicate = "", Predicate()
        """These belong to the current transform."""

    def convert(self) -> None:
        """Convert each transform that `transforms` lists."""
        old = self._old
        known: dict[str, Callable[[], None]] = {
            f"{_DEBEZIUM}ExtractNewRecordState": self._unwrap,
            f"{_DEBEZIUM}UnwrapFromEnvelope": self._unwrap,
            f"{_DEBEZIUM}ByLogicalTableRouter": lambda: self._route(_LOGICAL_SETTINGS),
            _OUTBOX: self._outbox,
            f"{_CONNECT}RegexRouter": lambda: self._route("regex|replacement"),
            f"{_CONNECT}ExtractField$Key": self._extract_key,
            f"{_CONNECT}ValueToKey": self._value_to_key,
            f"{_CONNECT}Filter": self._filter,
            f"{_CONNECT}ReplaceField$Value": self._replace_field,
            f"{_CONNECT}MaskField$Value": self._mask_field,
        }
        old.take("predicates")
        for name in filter(None, map(str.strip, old.take("transforms").split(","))):
            self._prefix = f"transforms.{name}."
            self._predicate = predicate_of(old, self._prefix)
            if (kind := old.take(f"{self._prefix}type")) in known:
                known[kind]()
            elif kind:
                self._other(kind)
            else:
                old.refuse("transforms", "it lists a transform that has no type; add the type")
            old.explain({re.escape(self._prefix) + ".*": "migrate does not know this setting of the transform"})
        old.explain({r"(transforms|predicates)\..*": f"{NEEDLESS}: no transform in `transforms` uses it"})

    def skip_routes(self, reason: str) -> None:
        """List the routers as not migrated."""
        for prefix in self._rules:
            self._old.skip(f"{prefix}type", reason)

    def _setting(self, *names: str) -> str:
        return self._old.take(*(self._prefix + name for name in names))

    def _listed(self, *names: str) -> list[str]:
        return [each.strip() for each in self._setting(*names).split(",") if each.strip()]

    def _skip(self, reason: str) -> None:
        self.has_same_keys &= reason != OTHER_KEYS
        self._old.accept(*(self._prefix + key for key in self._old.under(self._prefix)))
        self._old.skip(f"{self._prefix}type", reason)

    def _refuse(self, reason: str) -> None:
        self._old.refuse(f"{self._prefix}type", reason)

    def _other(self, kind: str) -> None:
        name = kind.removeprefix(_CONNECT).removeprefix(_DEBEZIUM)
        reason = next((why for each, why in HARMLESS_TRANSFORMS.items() if re.fullmatch(each, name)), None)
        if reason is None or name == kind or name in _HIDES_KEYS:
            self._refuse(f"this transform may hide values or rows, and is not converted; {_HANDLER}")
        else:
            self._skip(reason)
            self._changed_topics |= reason.startswith("TOPICS")
            self._changed_fields |= bool(re.match("Flatten|HoistField", name))

    def _add_options(self, name: str, settings: Sequence[str]) -> None:
        """Give the format each of the transform's settings for which it has an option that starts with `name`."""
        for setting in settings:
            option, key = f"{name}.{setting}", self._prefix + setting
            if option in FORMAT_OPTIONS["debezium"]:
                self._old.add_options("debezium", self._options, {option: self._old.take_template(key)}, key)

    def _unwrap(self) -> None:
        old, options, settings = self._old, self._options, self._old.under(self._prefix)
        if "unwrap" in options:
            return self._refuse("only one ExtractNewRecordState is converted; use a stream for each")
        old.refuse(f"{self._prefix}drop.fields.header.name", f"it removes fields, and is not converted; {_HANDLER}")
        options["unwrap"] = "true"
        if DELETE_MODE.removeprefix("unwrap.") in settings:
            for name in _OLDER_DELETES:
                old.skip(self._prefix + name, f"{NEEDLESS}: delete.tombstone.handling.mode replaces it")
            settings = [each for each in settings if each not in _OLDER_DELETES]
        elif is_version_1(old) and not set(settings) & set(_OLDER_DELETES):
            options[DELETE_MODE] = "drop"
        elif not set(settings) & set(_OLDER_DELETES):
            old.warnings.append(
                f"Deletes are unwrapped as in Debezium 3.6. Older ones drop them, like {DELETE_MODE}=drop."
            )
        for name in ("add.fields.prefix", "add.headers.prefix"):
            if self._prefix + name in old.blank:
                options[f"unwrap.{name}"] = ""
        self._add_options("unwrap", sorted(settings, key=lambda name: not name.endswith(".prefix")))
        if fields := [f"source.{name}:{name}" for name in self._listed("add.source.fields")]:
            added = {"unwrap.add.fields": ",".join(filter(None, (options.get("unwrap.add.fields"), *fields)))}
            old.add_options("debezium", options, added, f"{self._prefix}add.source.fields")
        if self._setting("operation.header").lower() == "true":
            old.skip(f"{self._prefix}operation.header", "HEADERS WILL DIFFER; unwrap.add.headers=op adds one like it")
        if "unwrap.route.by.field" in options:
            self._route_first()
        self._unwraps_all = self._passes_every_table()
        self._unwrap_predicate = self._predicate
        if not self._unwraps_all and not self._spares_only_the_outbox():
            old.skip(f"{self._prefix}predicate", "MESSAGES WILL DIFFER: every table but an outbox is unwrapped")
        return None

    def _spares_only_the_outbox(self) -> bool:
        """Return whether an EventRouter has the opposite of the current predicate."""
        opposite, old = self._predicate.opposite, self._old
        routers = (key.removesuffix("type") for key, kind in old.given.items() if kind.strip() == _OUTBOX)
        return any(predicate_of(old, prefix) == opposite for prefix in routers)

    def _passes_every_table(self) -> bool:
        """Try the predicate on each table. A wildcard is tried with a few names, so the user must check it."""
        if self._predicate.kind != "TopicNameMatches":
            return self._predicate.passes_all_rows
        if not all(map(is_literal, (part for table in self._tables for part in table))):
            self._old.warnings.append(f"{self._prefix}predicate is not applied. Check that it passes every table.")
        return all(map(self._predicate.passes, self._sample_topics()))

    def _sample_topics(self) -> Iterator[str]:
        for table in self._tables:
            for sample in ("x", "0"):
                name = self._delimiter.join((self._options["topic.prefix"], *table))
                yield self._routed(with_legal_characters(name.replace(ANY, sample).replace(ONE, sample)))

    @property
    def _delimiter(self) -> str:
        return self._options.get("topic.delimiter", ".")

    def _routed(self, topic: str) -> str:
        for rule in self._rules.values():
            topic = rule.renamed(topic) or topic
        return topic

    def _route_first(self) -> None:
        """The current transform chooses topics, which in Tailrace precedes every routing rule."""
        self.skip_routes("TOPICS MAY DIFFER: this router now runs after the transform that follows it")
        self._changed_topics = True

    def _route(self, settings: str) -> None:
        prefix, predicate = f"route.{len(self._rules) + 1}.", self._predicate
        names = [name for name in self._old.under(self._prefix) if re.fullmatch(settings, name)]
        rule = {name: self._old.take_template(self._prefix + name) for name in names}
        self._old.skip(f"{self._prefix}logical.table.cache.size", f"{NEEDLESS}: it only sizes a cache")
        if "topic.regex" in rule and "unwrap" in self._options:
            rule["after.unwrap"] = "true"
        if predicate.kind == "TopicNameMatches":
            rule |= {"predicate": predicate.pattern} | ({"negate": "true"} if predicate.negate else {})
        elif predicate.kind:
            self._old.skip(f"{self._prefix}predicate", "TOPICS WILL DIFFER: the rule applies without this predicate")
        self._changed_topics = True
        options = {prefix + name: value for name, value in rule.items()}
        try:
            self._rules[self._prefix] = TopicRoute(prefix, options)
            self.routes |= options
        except UsageError:
            self._skip("TOPICS WILL DIFFER: its expression or replacement is invalid, or only Java can use it")

    def _has_default_topics(self) -> bool:
        """Return whether the predicate tests the topic that each table has by default. If not, refuse the transform."""
        is_plain = self._delimiter == "." and self._options["topic.naming.strategy"] == "debezium"
        if is_plain and not self._changed_topics and self._predicate.kind == "TopicNameMatches":
            return True
        self._refuse(
            "migrate cannot tell which tables its predicate chooses; use a TopicNameMatches on the default topics, "
            "and put the transform before any router"
        )
        return False

    def _outbox(self) -> None:
        options, predicate = self._options, self._predicate
        is_spared = self._unwrap_predicate == predicate.opposite
        if "outbox" in options or ("unwrap" in options and not is_spared):
            return self._refuse(
                "it cannot follow another EventRouter or an ExtractNewRecordState; use a stream for each"
            )
        options["outbox"] = "true"
        if options.pop("key.field", None):
            self._skip(OTHER_KEYS)
        if predicate.kind == "TopicNameMatches" and not self._changed_topics:
            options |= {"outbox.predicate": predicate.pattern} | ({"outbox.negate": "true"} if predicate.negate else {})
        elif not predicate.passes_all_rows:
            self._refuse(
                "migrate cannot tell which tables its predicate chooses; use TopicNameMatches, before any router"
            )
        self._add_options("outbox", self._old.under(self._prefix))
        self._old.skip(f"{self._prefix}table.field.event.type", f"{NEEDLESS}: it has no effect in Debezium")
        self._old.explain({rf"{re.escape(self._prefix)}tracing\..*": "HEADERS WILL DIFFER: Tailrace does not trace"})
        return self._route_first()

    def _extract_key(self) -> None:
        options, field = self._options, self._setting("field")
        if "outbox" in options or not re.fullmatch(r"[^.,]+", field):
            return self._skip(OTHER_KEYS)
        options["key.field"] = ",".join(filter(None, (options.get("key.field"), field)))
        if self._predicate.kind:
            self._old.warnings.append(
                f"{self._prefix}predicate is not applied. Every key that has the field is changed."
            )
        return None

    def _value_to_key(self) -> None:
        options, fields = self._options, self._listed("fields")
        is_plain = self._unwraps_all and not self._changed_fields and self._predicate.passes_all_rows
        if not is_plain or options.keys() & {"outbox", "key.field", "message.key.columns"} or not fields:
            return self._skip(OTHER_KEYS)
        if any(rule.is_logical and rule.key_field for rule in self._rules.values()) or "__" in "".join(fields):
            return self._skip(OTHER_KEYS)
        self.handlers_before_key = len(self._old.handlers)
        options["message.key.columns"] = ".*:" + ",".join(map(re.escape, fields))
        self._old.warnings.append(
            "ValueToKey became message.key.columns. An update that changes such a key is now a delete and a create, "
            "one that changes only the primary key stays an update, and a key's schema has a name, unless key.field "
            "extracts a field."
        )
        return None

    def _filter(self) -> None:
        if self._predicate == Predicate("RecordIsTombstone"):
            return self._drop_tombstones()
        if not self._has_default_topics():
            return None
        options, prefix = self._options, self._options["topic.prefix"]
        self.exclusions.append(self._predicate.exclusion(prefix))
        topics = {
            "include.schema.changes": prefix,
            "heartbeat.interval.ms": f"{options.get('topic.heartbeat.prefix', '__debezium-heartbeat')}.{prefix}",
            "provide.transaction.metadata": f"{prefix}.{options.get('topic.transaction', 'transaction')}",
        }
        for option, topic in topics.items():
            if option in options and self._predicate.passes(topic):
                if option == "provide.transaction.metadata":
                    self._skip("MESSAGES WILL DIFFER: the topic of transactions is written all the same")
                else:
                    del options[option]
        return None

    def _drop_tombstones(self) -> None:
        options = self._options
        options["tombstones.on.delete"] = "false"
        if "outbox.route.tombstone.on.empty.payload" in options:
            self._skip("MESSAGES WILL DIFFER: the outbox's tombstones are written all the same")
        if "unwrap" in options:
            older = [options.pop(f"unwrap.{name}", "") for name in _OLDER_DELETES]
            options[DELETE_MODE] = (
                "rewrite" if options.get(DELETE_MODE, older[0]).lower().startswith("rewrite") else "drop"
            )

    def _columns(self, fields: Sequence[str], *, is_kept: bool = False) -> str:
        """Return the expression for the columns that have these names in an unwrapped row."""
        options, mode = self._options, self._options.get("field.name.adjustment.mode", "none").lower()
        if "unwrap" not in options or "outbox" in options or self._changed_fields or not self._unwraps_all:
            self._refuse(f"it is converted only where it gets the columns from ExtractNewRecordState; {_HANDLER}")
            return ""
        added = [each.name for each in UnwrapSettings.parse(options).fields]
        if any((name in fields) != is_kept for name in filter(None, (*added, options.get("unwrap.route.by.field")))):
            self._refuse("it hides a field that ExtractNewRecordState adds or routes by; leave that field as it is")
        if mode == "avro_unicode" and any("_" in name for name in fields):
            self._refuse(f"migrate cannot tell the columns of its adjusted names; {_HANDLER}")
        names = [re.escape(name) for name in fields if name not in added]
        if mode == "avro":
            names = [re.sub("^_(?=[0-9])", "_?", name).replace("_", "[^a-zA-Z0-9]") for name in names]
        return rf".*\.(?-i:{'|'.join(names)})"

    def _add_handler(self, settings: dict[str, object]) -> None:
        self._old.accept(f"{self._prefix}replace.null.with.default")
        if settings and not self._predicate.passes_all_rows and self._has_default_topics():
            settings = {"tables": ["*.*", self._predicate.opposite.exclusion(self._options["topic.prefix"])]} | settings
        if settings:
            columns.add_handler(self._old, settings)

    def _replace_field(self) -> None:
        lists = {"include": self._listed("include", "whitelist"), "exclude": self._listed("exclude", "blacklist")}
        self._add_handler(
            {key: self._columns(names, is_kept=key == "include") for key, names in lists.items() if names}
        )
        self._old.skip(f"{self._prefix}renames", "MESSAGES WILL DIFFER; a handler can rename columns (docs/events.md)")
        self._changed_fields |= f"{self._prefix}renames" in self._old.given

    def _mask_field(self) -> None:
        if not (fields := self._listed("fields")):
            self._refuse("it has no fields; add them")
        self._add_handler({"rules": [{"replace": self._setting("replacement"), "columns": self._columns(fields)}]})
