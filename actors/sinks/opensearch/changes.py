"""Writes upserts and deletes, in a way that a writer that was replaced cannot disturb.

External versions order the writes to a document. But the server soon forgets a delete's version, so a very late write
could bring the row back. Each writer therefore writes through private aliases, which its successor removes.
"""

from collections.abc import Iterator
from itertools import chain

from tailrace.actors.sinks.arrow.changes import Changes
from tailrace.actors.sinks.arrow.interface import Intent
from tailrace.actors.sinks.opensearch.bulk import AliasGoneError, NewerDocumentError, refill_hint, send_all, send_bulk
from tailrace.actors.sinks.opensearch.connection import OpenSearchConnection
from tailrace.actors.sinks.opensearch.documents import bulk_bodies
from tailrace.actors.sinks.opensearch.indexes import HIDDEN, IndexCatalog, add_alias, remove_alias
from tailrace.actors.sinks.opensearch.metadata import MetadataIndex
from tailrace.actors.sinks.opensearch.names import IndexNames, new_token
from tailrace.protocol.errors import TailraceError


class ChangeWriter:
    """One writer's changes to documents, from its `connect` to its `disconnect`."""

    def __init__(
        self, connection: OpenSearchConnection, names: IndexNames, catalog: IndexCatalog, metadata: MetadataIndex
    ) -> None:
        self._connection, self._names, self._catalog, self._metadata = connection, names, catalog, metadata
        self._claimed = 0
        """The version with which this writer is registered, once it is."""
        self._aliases: dict[str, str] = {}
        """This writer's private alias for each index."""
        self._prepared: set[str] = set()
        """The tokens of the redo logs that this writer has stored, and not yet replayed."""
        self.written: set[str] = set()
        """The indexes that it has written to."""

    def fence_earlier_writers(self, version: int) -> None:
        """Register this writer, and remove the private aliases, unused indexes and redo logs of the earlier ones."""
        if not self._metadata.claim(version):
            raise self._replaced()
        self._claimed, self._aliases = version, {}
        earlier = []
        for index, aliases in self._catalog.aliases(self._names.private_pattern()).items():
            parsed = ((alias, self._names.parse_private(alias)) for alias in aliases)
            purposes = {alias: each[0] for alias, each in parsed if each and each[1] < version}
            if "Build" in purposes.values():
                self._catalog.delete(index)
            else:
                earlier += [remove_alias(index, alias) for alias in purposes]
        if earlier and not self._catalog.change_aliases(*earlier):
            raise self._connection.unavailable("another writer changed its aliases")
        self._metadata.delete_earlier_redo(version)

    def prepare(self, index: str, table: str, changes: Changes, version: int) -> Intent | None:
        """Write repeatable changes at once. Store others in a redo log, and return the intent that replays it."""
        if changes.is_repeatable and self._claimed:
            try:
                self.written.add(index)
                for bodies in _bodies(changes, version):
                    send_all(self._connection, self._own_alias(index), bodies, version, table)
            except AliasGoneError:
                raise self._connection.unavailable(f"{table} was deleted, or another run writes to it") from None
            except NewerDocumentError:
                raise self._ahead(table) if self._metadata.is_claimed_by(self._claimed) else self._replaced() from None
            return None
        token, count = new_token(), 0
        for count, body in enumerate(chain.from_iterable(_bodies(changes, version)), 1):
            self._metadata.append_redo(token, count - 1, body, version)
        self._prepared.add(token)
        return {"action": "replay", "index": index, "table": table, "token": token, "count": count, "version": version}

    def replay(self, intent: Intent) -> None:
        """Send a redo log's requests, and delete it. The log is missing only once some writer has sent them all.

        Each writer adds an alias before it reads the log, and all these are removed after the log. So none can write
        once another has finished. This writer's own log of one request needs no such alias: only this writer or its
        successor can change those rows again.
        """
        index, token, table = intent["index"], intent["token"], intent["table"]
        prefix = self._names.replay_prefix(token)
        try:
            is_own = token in self._prepared and self._claimed and intent["count"] == 1
            alias = self._own_alias(index) if is_own else self._add_alias(index, prefix + new_token())
            for number in range(intent["count"]):
                if not (body := self._metadata.read_redo(token, number)):
                    break
                self.written.add(index)
                send_bulk(self._connection, alias, body, intent["version"], table)
        except AliasGoneError:
            if self._metadata.read_redo(token, 0) and self._catalog.resolve(index):
                raise self._replaced() from None
        except NewerDocumentError:
            if self._metadata.read_redo(token, 0):
                raise self._ahead(table) from None
        self._prepared.discard(token)
        self._metadata.delete_redo(token, intent["count"])
        while leftover := [each for each in self._catalog.aliases(index).get(index, ()) if each.startswith(prefix)]:
            self._catalog.change_aliases(*(remove_alias(index, each) for each in leftover))

    def _own_alias(self, index: str) -> str:
        """A later writer registers before it removes aliases. So it removes this one, or the check below fails."""
        if index not in self._aliases:
            alias = self._add_alias(index, self._names.private("Write", self._claimed, index))
            if not self._metadata.is_claimed_by(self._claimed):
                raise self._replaced()
            self._aliases[index] = alias
        return self._aliases[index]

    def _add_alias(self, index: str, alias: str) -> str:
        if not self._catalog.change_aliases(add_alias(index, alias, HIDDEN)):
            raise AliasGoneError
        return alias

    def _replaced(self) -> TailraceError:
        return self._connection.unavailable("another run has opened it")

    def _ahead(self, table: str) -> TailraceError:
        return TailraceError(
            f"{table} in {self._connection.name} has a document whose version is above that of the checkpoint.",
            code="opensearch.newer_document",
            hint=f"Stop any other program that writes to it, and {refill_hint(table)}",
        )


def _bodies(changes: Changes, version: int) -> Iterator[Iterator[bytes]]:
    """Yield the requests of each piece."""
    for number, piece in enumerate(changes):
        yield bulk_bodies(changes.table.schema, piece, version + number)
