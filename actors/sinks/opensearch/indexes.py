"""Creates the index behind a table's alias, and moves aliases. Each move is one atomic request."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tailrace.actors.sinks.opensearch.connection import NO_INDEX, OpenSearchConnection
from tailrace.actors.sinks.opensearch.names import IndexNames, field_name
from tailrace.actors.sinks.opensearch.types import FieldMapping, is_column, mapping_of, suits
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Column
from tailrace.protocol.tables.schema_diff import DestinationTable

Aliases = Mapping[str, Mapping[str, Any]]
"""Each alias's filter, routing and flags, by its name."""

DURABLE = {"index.translog.durability": "request"}
NO_PIPELINES = {"index.default_pipeline": "_none", "index.final_pipeline": "_none"}
HIDDEN = {"is_hidden": True}

_SETTINGS = {**DURABLE, "index.hidden": True, "index.mapping.total_fields.limit": 20_000}
"""A new index is hidden until it gets its alias, so that no wildcard finds a row twice."""
_KEPT_SETTINGS = re.compile(
    r"index\.(number_of_(shards|replicas)|auto_expand_replicas|refresh_interval|codec|knn|max_\w+|\w+_pipeline|(analysis"
    r"|similarity|highlight|query|search|knn|mapping|routing\.allocation\.(require|include|exclude))\..*)"
)
_KEPT_MAPPINGS = ("dynamic", "dynamic_templates", "runtime", "derived", "_meta")


class IndexDefinition(NamedTuple):
    """An index as the server describes it. Its settings have flat names."""

    name: str
    aliases: Aliases
    mappings: Mapping[str, Any]
    settings: Mapping[str, Any]

    @property
    def fields(self) -> Mapping[str, FieldMapping]:
        """The mapping of each field."""
        fields: Mapping[str, FieldMapping] = self.mappings.get("properties", {})
        return fields


def add_alias(index: str, alias: str, properties: Mapping[str, Any]) -> dict[str, Any]:
    """Return the action that adds an alias."""
    return {"add": {"index": index, "alias": alias, **properties}}


def remove_alias(index: str, alias: str) -> dict[str, Any]:
    """Return the action that removes an alias. If that is missing, no action of the request is performed."""
    return {"remove": {"index": index, "alias": alias, "must_exist": True}}


class IndexCatalog:
    """The indexes and aliases of one destination."""

    def __init__(self, connection: OpenSearchConnection, names: IndexNames) -> None:
        self._connection, self._names = connection, names

    def aliases(self, pattern: str) -> dict[str, Aliases]:
        """Return all aliases of each index that a name or a wildcard stands for."""
        found = self._connection.request("GET", pattern, "_alias", expand_wildcards="all", allow=[NO_INDEX])
        return {index: entry.get("aliases", {}) for index, entry in (found or {}).items()}

    def resolve(self, name: str) -> str | None:
        """Return the one index that has this name or alias."""
        return self._only(name, self.aliases(name))

    def describe(self, name: str) -> IndexDefinition | None:
        """Return the definition of that index."""
        found = self._connection.request("GET", name, flat_settings="true", allow=[NO_INDEX]) or {}
        if not (index := self._only(name, found)):
            return None
        return IndexDefinition(index, *(found[index].get(part, {}) for part in ("aliases", "mappings", "settings")))

    def _only(self, name: str, indexes: Mapping[str, object]) -> str | None:
        if len(indexes) > 1:
            raise TailraceError(
                f"the alias {name} in {self._connection.name} stands for {len(indexes)} indexes.",
                code="opensearch.shared_alias",
                hint="Remove that alias from your own indexes, or add an option such as table={table}_2 to the URL.",
            )
        return next(iter(indexes), None)

    def change_aliases(self, *actions: Mapping[str, Any]) -> bool:
        """Perform all actions and return True, or none if an index or an alias that they need is missing."""
        missing = [NO_INDEX, "aliases_not_found_exception"]
        return bool(self._connection.request("POST", "_aliases", body={"actions": actions}, allow=missing))

    def delete(self, index: str) -> None:
        """Delete an index, if it exists."""
        self._connection.request("DELETE", index, allow=[NO_INDEX])

    def put_mapping(self, index: str, mappings: Mapping[str, Any]) -> None:
        """Add to the mappings of an index, if it exists."""
        self._connection.request("PUT", index, "_mapping", body=mappings, allow=[NO_INDEX])

    def create(self, table: DestinationTable, private_alias: str, old: IndexDefinition | None) -> IndexDefinition:
        """Create an index that has only the private alias. The result has the aliases that templates asked for.

        A mapping or a setting comes from the user's templates, else from the `old` index, else from Tailrace.
        """
        settings = _SETTINGS | (NO_PIPELINES if table.is_staging else {})
        new = self._create(table, private_alias, settings)
        if old and (kept := _kept_settings(old.settings, new.settings)):
            # Only a new index shows what the templates set, and some settings cannot be changed afterwards.
            self.delete(new.name)
            new = self._create(table, private_alias, kept | settings)
        self._require_whole_source(table, new)
        self.put_mapping(new.name, _added_mappings(table.schema.columns, new, old))
        return new

    def _create(self, table: DestinationTable, private_alias: str, settings: Mapping[str, Any]) -> IndexDefinition:
        name = self._names.new_index(table.name)
        self._connection.request("PUT", name, body={"settings": settings, "aliases": {private_alias: HIDDEN}})
        if not (new := self.describe(name)):
            raise self._connection.unavailable(f"the new index {name} was deleted")
        from_templates = {alias: each for alias, each in new.aliases.items() if alias != private_alias}
        if from_templates:
            self.change_aliases(*(remove_alias(name, alias) for alias in from_templates))
        return new._replace(aliases=from_templates)

    def _require_whole_source(self, table: DestinationTable, new: IndexDefinition) -> None:
        source, fields = new.mappings.get("_source", {}), {field_name(each.name) for each in table.schema.columns}
        mode = source.get("mode") or new.settings.get("index.mapping.source.mode") or "stored"
        excluded = any(each in fields or "*" in each for each in source.get("excludes", ()))
        is_rebuilt = mode.lower() != "stored" or new.settings.get("index.derived_source.enabled") == "true"
        if is_rebuilt or excluded or source.get("includes") or source.get("enabled") is False:
            problem = "does not store the whole _source"
        elif new.mappings.get("_routing", {}).get("required"):
            problem = "requires _routing"
        else:
            return
        raise TailraceError(
            f"an index template in {self._connection.name} matches the index of {table.source}, and {problem}.",
            code="opensearch.unsuitable_template",
            hint=f"Change the template, or keep it from matching {new.name.rpartition('-')[0]}-*.",
        )


def _kept_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """Return the old index's settings that no template gave the new one. An analyzer's settings count as one."""
    defaults = {"index.number_of_shards": "1", "index.number_of_replicas": "1"}
    given = {tuple(name.split(".")[:4]) for name, value in new.items() if defaults.get(name) != value}
    kept = {name: value for name, value in old.items() if _KEPT_SETTINGS.fullmatch(name) and value != new.get(name)}
    return {name: value for name, value in kept.items() if tuple(name.split(".")[:4]) not in given}


def _added_mappings(columns: Sequence[Column], new: IndexDefinition, old: IndexDefinition | None) -> dict[str, Any]:
    earlier, extras = (old.fields, old.mappings) if old else ({}, {})
    fields = {name: mapping for name, mapping in earlier.items() if not is_column(mapping)}
    for column in columns:
        name = field_name(column.name)
        fields[name] = earlier[name] if suits(earlier.get(name, {}), column) else mapping_of(column)
    known = {*fields, *new.fields}
    added = {
        name: mapping
        for name, mapping in fields.items()
        if name not in new.fields and (mapping.get("type") != "alias" or mapping["path"].partition(".")[0] in known)
    }
    kept = {part: extras[part] for part in _KEPT_MAPPINGS if part in extras and part not in new.mappings}
    return kept | {"properties": added}
