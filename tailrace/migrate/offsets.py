"""Reads where a Debezium connector stopped, from the offsets that Kafka Connect reports."""

import json
from typing import Any

from tailrace.protocol.binlog.seek.start_position import StartPosition
from tailrace.protocol.errors import UsageError
from tailrace.settings.files import read_text

_HOW = "Stop the connector without deleting it, and save the response of GET /connectors/NAME/offsets."


def start_in(path: str, prefix: str | None) -> StartPosition:
    """Return the start that misses no change. `prefix` is the connector's topic.prefix, if that is known.

    Debezium's `pos` is usually that of the BEGIN of the last transaction that it touched, which it may have delivered
    only in part. Its `gtids` can include that transaction, so they are not used.
    """
    offset = _offset_in(path, prefix)
    file, position = offset.get("file"), offset.get("pos")
    if not (isinstance(file, str) and file and type(position) is int):
        raise _invalid(path, "has no binlog file and position")
    is_in_snapshot = str(offset.get("snapshot")).lower() not in ("none", "false")
    if (is_in_snapshot and offset.get("snapshot_completed") is not True) or offset.get(
        "incremental_snapshot_collections"
    ):
        raise UsageError(
            f"{path} shows that Debezium stopped during a snapshot, so some rows were never delivered.",
            code="migrate.unfinished_snapshot",
            hint="Resume the connector until it has delivered a change after the snapshot, then stop it and read its "
            "offsets again. Or migrate without --from, so that Tailrace takes a snapshot.",
        )
    return StartPosition.parse(f"transaction:{file}:{position}")


def _offset_in(path: str, prefix: str | None) -> dict[str, Any]:
    """The file has Connect's response, or only the value of a record in its offsets topic."""
    try:
        document = json.loads(read_text(path, "--from"))
        if "offsets" not in document:
            return dict(document)
        offsets = {entry["partition"]["server"]: dict(entry["offset"]) for entry in document["offsets"]}
    except (ValueError, TypeError, KeyError, RecursionError):
        raise _invalid(path, "does not hold the offsets of a Debezium connector") from None
    if prefix is None and len(offsets) == 1:
        return offsets.popitem()[1]
    if prefix not in offsets:
        raise _invalid(path, "has no offset for this connector's topic.prefix")
    return offsets[prefix]


def _invalid(path: str, problem: str) -> UsageError:
    return UsageError(f"{path} {problem}.", code="migrate.invalid_offsets", hint=_HOW)
