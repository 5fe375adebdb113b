"""Reads a table's documents back, for lookups, rewrites and `tailrace verify`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.actors.sinks.opensearch.connection import OpenSearchConnection
from tailrace.actors.sinks.opensearch.documents import as_texts, document_ids
from tailrace.actors.sinks.opensearch.indexes import IndexDefinition
from tailrace.actors.sinks.opensearch.names import field_name
from tailrace.actors.sinks.opensearch.types import term_field
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Column, Table

Documents = list[Mapping[str, Any]]

_PAGE_BYTES = 4 << 20
_MAX_PAGE_ROWS = 2000
_SAMPLE_ROWS = 10
_KEEP_ALIVE = "10m"
_WANTED = "_scroll_id,timed_out,_shards.failed,hits.total,hits.hits._id,hits.hits._source"


class DocumentReader:
    """Reads some columns from one index, and sees every write that was acknowledged before."""

    def __init__(
        self, connection: OpenSearchConnection, index: IndexDefinition, schema: Table, columns: Sequence[Column]
    ) -> None:
        self._connection, self._index, self._schema = connection, index, schema
        self._source = len(columns) == len(schema.columns) or [field_name(column.name) for column in columns]
        # With segment replication, a replica lags behind even after a refresh.
        is_lagging = index.settings.get("index.replication.type") == "SEGMENT"
        self._preference = {"preference": "_primary"} if is_lagging else {}

    def read(self, where: pa.Table | None) -> Iterator[Documents]:
        """Yield at least the documents that equal a row of `where`, or all of them."""
        if where is not None and set(self._schema.key) <= set(where.column_names):
            keys = where.select(list(self._schema.key)).drop_null()
            return self._by_id(pc.unique(document_ids(self._schema, keys)).to_pylist() if keys.num_rows else [])
        return self._by_query({"bool": {"filter": [] if where is None else list(self._filters(where))}})

    def _by_id(self, ids: Sequence[str]) -> Iterator[Documents]:
        size = _SAMPLE_ROWS
        while ids:
            body, ids = {"docs": [{"_id": id, "_source": self._source} for id in ids[:size]]}, ids[size:]
            found = self._request(self._index.name, "_mget", body=body, **self._preference)["docs"]
            if error := next((each["error"] for each in found if "error" in each), None):
                raise self._connection.unavailable(f"a document could not be read ({error.get('type')})")
            if documents := [each.get("_source", {}) for each in found if each["found"]]:
                yield documents
                size = _page_size(documents)

    def _filters(self, where: pa.Table) -> Iterator[Mapping[str, Any]]:
        for column in (each for each in self._schema.columns if each.name in where.column_names):
            if not (values := where[column.name]).null_count and len(values):
                texts, name = pc.unique(as_texts(column, values)), field_name(column.name)
                longest = pc.max(pc.binary_length(texts)).as_py()
                if field := term_field(name, self._index.fields.get(name, {}), column, longest):
                    yield {"terms": {field: texts.to_pylist()}}

    def _by_query(self, query: Mapping[str, Any]) -> Iterator[Documents]:
        self._request(self._index.name, "_refresh")
        search = {"query": query, "_source": self._source, "sort": ["_doc"]}
        sample = _documents(self._search(search | {"size": _SAMPLE_ROWS, "track_total_hits": False}))
        if len(sample) < _SAMPLE_ROWS:
            yield from filter(None, [sample])
            return
        window = int(self._index.settings.get("index.max_result_window", _MAX_PAGE_ROWS))
        page = self._search(search | {"size": min(window, _page_size(sample))}, scroll=_KEEP_ALIVE)
        left = page["hits"]["total"]["value"]
        try:
            while documents := _documents(page):
                yield documents
                if not (left := left - len(documents)):
                    return
                body = {"scroll": _KEEP_ALIVE, "scroll_id": page["_scroll_id"]}
                page = self._request("_search", "scroll", body=body, filter_path=_WANTED)
            if left:
                raise self._connection.unavailable(f"a scan of {self._index.name} ended early")
        finally:
            if self._connection.is_responding:
                with suppress(TailraceError):
                    self._connection.request("DELETE", "_search", "scroll", body={"scroll_id": page["_scroll_id"]})

    def _search(self, body: Mapping[str, Any], **parameters: str) -> Any:
        parameters |= {"allow_partial_search_results": "false", "filter_path": _WANTED, **self._preference}
        return self._request(self._index.name, "_search", body=body, **parameters)

    def _request(self, *path: str, **arguments: Any) -> Any:
        return self._connection.request("POST", *path, parse_float=str, **arguments)


def _documents(page: Mapping[str, Any]) -> Documents:
    return [hit.get("_source", {}) for hit in page.get("hits", {}).get("hits", ())]


def _page_size(sample: Documents) -> int:
    """Return how many documents like the largest of these fill a page."""
    largest = max(len(json.dumps(document)) for document in sample[:_SAMPLE_ROWS])
    return max(1, min(_MAX_PAGE_ROWS, _PAGE_BYTES // largest))
