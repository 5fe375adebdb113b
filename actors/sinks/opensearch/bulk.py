"""Sends bulk requests, and checks each of their items."""

import re
from collections import deque
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from tailrace.actors.sinks.opensearch.connection import CONFLICT, CONNECTIONS, NO_INDEX, OpenSearchConnection
from tailrace.protocol.errors import TailraceError

VERSIONS_OF_A_COMMIT = 1 << 20


class AliasGoneError(Exception):
    """The private alias was removed, with its index or by a later writer."""


class NewerDocumentError(Exception):
    """A document has the version of a later commit."""


def refill_hint(table: str) -> str:
    """Return the end of a hint, which tells how to have a table's index made again."""
    return f"delete the index behind the alias {table}. The table's next change or snapshot creates and fills it again."


def send_all(connection: OpenSearchConnection, alias: str, bodies: Iterable[bytes], version: int, table: str) -> None:
    """Do what `send_bulk` does for several requests at a time, and wait for all. No two may write the same document."""
    sending = deque[Future[None]]()
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        for body in bodies:
            if len(sending) == CONNECTIONS:
                sending.popleft().result()
            sending.append(pool.submit(send_bulk, connection, alias, body, version, table))
        for each in sending:
            each.result()


def send_bulk(connection: OpenSearchConnection, alias: str, body: bytes, version: int, table: str) -> None:
    """Write through a private alias. `version` is the commit's first, and `table` is the name that errors show."""
    reply = connection.request("POST", alias, "_bulk", body=body, filter_path="errors,items.*.error,items.*.status")
    if reply["errors"]:
        for item in (each for entry in reply["items"] for each in entry.values() if "error" in each):
            _check(connection, item["status"], item["error"], version, table)


def _check(connection: OpenSearchConnection, status: int, error: Mapping[str, Any], version: int, table: str) -> None:
    """The reason may quote the key or a value, so only names are taken from it."""
    type, reason = error.get("type", ""), error.get("reason") or ""
    if type == CONFLICT:
        found = re.search(r"current version \[(\d+)\] is higher[^\[]*\[\d+\]\Z", reason)
        if not found or int(found[1]) >= version + VERSIONS_OF_A_COMMIT:
            raise NewerDocumentError
    elif type in (NO_INDEX, "invalid_index_name_exception"):
        raise AliasGoneError
    elif status == 400 and type != "index_closed_exception":
        field = re.match(r"(?:\[[\d:]+\] )?failed to parse field \[(.*?)\] of type \[(\w+)\]", reason)
        cause = f"its field {field[1]} is mapped as {field[2]}, which does not take the value" if field else type
        raise TailraceError(
            f"{connection.name} refused a document of {table}: {cause}.",
            code="opensearch.rejected_document",
            hint="Set ignore_malformed in the field's mapping. Or correct your template or ingest pipeline, and then "
            + refill_hint(table),
        )
    else:
        raise connection.failure(status, type, reason if status == 403 else "")
