# Chooses `source.snapshot` for the rows of a batch, from the marks that the reader gave their chunks.

from tailrace.protocol.batch.format import SnapshotMark

# In Debezium's order of precedence, for a row that has several marks.
cdef tuple MARKERS = (
    (SnapshotMark.LAST, b"last"),
    (SnapshotMark.FIRST, b"first"),
    (SnapshotMark.LAST_IN_TABLE, b"last_in_data_collection"),
    (SnapshotMark.FIRST_IN_TABLE, b"first_in_data_collection"),
)
cdef uint64_t FIRST_MARKS = SnapshotMark.FIRST | SnapshotMark.FIRST_IN_TABLE
cdef uint64_t LAST_MARKS = SnapshotMark.LAST | SnapshotMark.LAST_IN_TABLE
cdef bytes NO_MARKER = b"true"


@cython.final
cdef class SnapshotMarkers:
    """A handler may have dropped the chunk's first or last row, so the marks go to the rows that remain."""

    cdef dict counts, taken     # the rows of each chunk, by its snapshot and its time

    def __init__(self, bytes payload, prepare):
        cdef RecordCursor records = open_payload(payload, prepare)
        cdef tuple chunk
        self.counts, self.taken = {}, {}
        while records.next():
            if records.head.type == RECORD_ROWS and records.rows.op == OP_READ and records.rows.row:
                chunk = text_of(&records.head.tx), records.head.time
                self.counts[chunk] = self.counts.get(chunk, 0) + records.rows.count

    cdef bytes take(self, const Head* head, uint64_t marks):
        """Return the marker of the next row of a record that has marks."""
        cdef tuple chunk = (text_of(&head.tx), head.time)
        cdef uint64_t taken = self.taken.get(chunk, 0) + 1
        self.taken[chunk] = taken
        marks &= (FIRST_MARKS if taken == 1 else 0) | (LAST_MARKS if taken == self.counts[chunk] else 0)
        if marks:
            for mark, marker in MARKERS:
                if marks & <uint64_t>mark:
                    return marker
        return NO_MARKER
