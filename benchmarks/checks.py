"""A run counts only if its output is complete. What it must hold comes from the server."""

import orjson

from tests.support.debezium import MARKER


def require(holds, what):
    if not holds:
        raise SystemExit(f"error: {what}")


def envelopes(values, workload, *, snapshot=False, decode=None):
    """Debezium's envelopes: as many as there were changes, which together leave each order as the server has it."""
    rows, count = {}, 0
    for value in map(decode or orjson.loads, values):
        if value["source"]["table"] != MARKER:
            count += 1
            if after := value["after"]:
                rows[after["id"]] = (after["quantity"], after["status"], after["note"])
            else:
                del rows[value["before"]["id"]]
    wanted = {row[0]: row[1:] for row in workload.db.sql("SELECT id, quantity, status, note FROM orders")}
    changes = len(wanted) if snapshot else workload.changes
    require(count == changes, f"{count} of {changes} changes were delivered")
    require(rows == wanted, "the changes do not give the server's rows")


def line_count(path, workload):
    """The row that tells a peer to stop is not counted."""
    marker = MARKER.encode()
    with path.open("rb") as lines:
        count = sum(marker not in line for line in lines)
    require(count == workload.changes, f"{count} of {workload.changes} changes were delivered")
