"""Tailrace's own index, which has the metadata record, each stream's current writer, and the redo logs.

A redo log holds the bulk requests of a commit that cannot be repeated from the source's changes.
"""

import zlib
from base64 import b64decode, b64encode
from typing import Any

from tailrace.actors.sinks.opensearch.connection import CONFLICT, NO_INDEX, OpenSearchConnection
from tailrace.actors.sinks.opensearch.indexes import DURABLE, NO_PIPELINES
from tailrace.actors.sinks.opensearch.names import IndexNames
from tailrace.protocol.errors import TailraceError

FORMAT = 1
"""It covers this index, the names of the others, and the spelling of ids and values."""

_PAGE_ROWS = 1000
_DEFINITION = {
    "settings": {"index.number_of_shards": 1, "index.auto_expand_replicas": "0-1", **DURABLE, **NO_PIPELINES},
    "mappings": {
        "dynamic": False,
        "_source": {"enabled": True},
        "properties": {"redo_stream": {"type": "keyword"}, "redo_version": {"type": "long"}},
    },
}


class MetadataIndex:
    """Reads and writes that index. Documents are read by id, which needs no refresh."""

    def __init__(self, connection: OpenSearchConnection, names: IndexNames) -> None:
        self._connection, self._index, self._stream = connection, names.metadata, names.stream
        self._seen: tuple[int, dict[str, str]] = (0, {})
        """The record's last known number, and the parameters that make a write depend on that record."""

    def load_record(self) -> tuple[int, str]:
        """Return the record's number and text, or (0, "")."""
        if not (document := self._get("record")):
            self._seen = (0, {})
            return 0, ""
        name, fields = self._connection.name, document.get("_source", {})
        if isinstance(fields.get("format"), int) and fields["format"] > FORMAT:
            message = f"{name} was written by a newer version of Tailrace, and is left untouched."
            raise TailraceError(message, code="destination.newer_format", hint="Upgrade Tailrace.")
        if not (isinstance(fields.get("number"), int) and isinstance(fields.get("text"), str)):
            hint = f"Restore {self._index} from a snapshot. Or delete it, and add takeover=true to the URL."
            raise TailraceError(f"the metadata record of {name} cannot be read.", code="destination.damaged", hint=hint)
        self._remember(fields["number"], document)
        return fields["number"], fields["text"]

    def store_record(self, number: int, text: str) -> bool:
        """Replace the record if its number is `number - 1`, and return whether that was so."""
        if self._seen[0] != number - 1 and self.load_record()[0] != number - 1:
            return False
        if number == 1:
            self._create()
        fields = {"format": FORMAT, "number": number, "text": text}
        if reply := self._put("record", fields, **self._seen[1] or {"op_type": "create"}):
            self._remember(number, reply)
        return bool(reply)

    def _remember(self, number: int, document: dict[str, Any]) -> None:
        self._seen = number, {"if_seq_no": str(document["_seq_no"]), "if_primary_term": str(document["_primary_term"])}

    def _create(self) -> None:
        self._connection.request("PUT", self._index, body=_DEFINITION, allow=["resource_already_exists_exception"])

    # The stream's writer

    def claim(self, version: int) -> bool:
        """Register the stream's writer by its first version. Return False if a later one is registered."""
        return bool(self._put(f"writer-{self._stream}", {}, version=str(version), version_type="external_gte"))

    def is_claimed_by(self, version: int) -> bool:
        """Return whether the writer with this first version is still the registered one."""
        document = self._get(f"writer-{self._stream}")
        return bool(document and document["_version"] == version)

    # Redo logs

    def append_redo(self, token: str, number: int, body: bytes, version: int) -> None:
        """Store one bulk request of a redo log."""
        if not self._seen[0]:
            self._create()
        packed = b64encode(zlib.compress(body, 1)).decode()
        self._put(f"redo-{token}-{number}", {"redo_stream": self._stream, "redo_version": version, "body": packed})

    def read_redo(self, token: str, number: int) -> bytes | None:
        """Return one bulk request of a redo log, or None if the log was deleted."""
        document = self._get(f"redo-{token}-{number}")
        return zlib.decompress(b64decode(document["_source"]["body"])) if document else None

    def delete_redo(self, token: str, count: int) -> None:
        """Delete a redo log from its start, so that no replay finds an early request without the later ones."""
        for number in range(count):
            self._delete(f"redo-{token}-{number}")

    def delete_earlier_redo(self, version: int) -> None:
        """Delete this stream's redo logs that have a lower version."""
        filters = [{"term": {"redo_stream": self._stream}}, {"range": {"redo_version": {"lt": version}}}]
        search = {"query": {"bool": {"filter": filters}}, "_source": False, "size": _PAGE_ROWS}
        while True:
            self._connection.request("POST", self._index, "_refresh")
            hits = self._connection.request("POST", self._index, "_search", body=search)["hits"]["hits"]
            for hit in hits:
                self._delete(hit["_id"])
            if len(hits) < _PAGE_ROWS:
                return

    def _delete(self, id: str) -> None:
        self._connection.request("DELETE", self._index, "_doc", id, allow=[NO_INDEX])

    def _get(self, id: str) -> dict[str, Any] | None:
        reply = self._connection.request("GET", self._index, "_doc", id, allow=[NO_INDEX])
        if reply is not None and "found" not in reply:
            raise self._connection.failure(200, "", "its response is not that of OpenSearch or Elasticsearch")
        return reply if reply and reply["found"] else None

    def _put(self, id: str, fields: dict[str, Any], **parameters: Any) -> Any:
        return self._connection.request("PUT", self._index, "_doc", id, body=fields, allow=[CONFLICT], **parameters)
