"""Whether the batches after a given one can make a replica equal to the source, as the reader's notes tell."""

from collections.abc import Mapping

from tailrace.protocol.snapshot.requests import waiting_in

FULL_COPY_NOTE = "copy/full-after"
"""A batch's number. The batches after it empty and copy every captured table, and no gap has come since."""
GAP_NOTE = "copy/gap-after"
"""The batch number of the latest gap: a seek, a skip or DDL that changed rows, with no snapshot after it."""


def full_copy_follows(notes: Mapping[str, bytes], seq: int) -> bool:
    """Whether every table is copied in the batches after `seq`, or an order for that waits for the reader."""
    waiting = waiting_in(notes)
    return int(notes.get(FULL_COPY_NOTE, -1)) >= seq or any(order.patterns in ("", "*.*") for order in waiting)


def gap_follows(notes: Mapping[str, bytes], seq: int) -> bool:
    """Whether the batches after `seq` leave out or repeat changes."""
    return int(notes.get(GAP_NOTE, -1)) >= seq
