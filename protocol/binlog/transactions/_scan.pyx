# cython: boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
"""The reader's hot path, which turns ordinary transactions into records. See _scan.pyi for the contract."""

cimport cython

from tailrace.protocol._core.buffers cimport *
from tailrace.protocol._core.json_text cimport put_bytes, put_uint

from tailrace.protocol.errors import MalformedError

include "../rows/_walk.pxi"
include "_frames.pxi"
include "_cascades.pxi"

cdef enum:
    FL_STANDALONE = 1
    MAX_TABLE_MAPS = 65536


@cython.final
cdef class MappedTable:
    cdef bytes value_sizes
    cdef object number
    cdef readonly bytes layout
    cdef size_t min_size
    cdef MappedTable on_delete, on_update
    cdef bytes cascade, watched
    cdef public bytes on_outdated_delete

    def __init__(self, bytes value_sizes not None, number=None, bytes layout=None):
        self.value_sizes = value_sizes
        self.number = number
        self.layout = layout

    def set_row_size(self, size_t min_size, compressed):
        sizes = bytearray(self.value_sizes)
        for index in compressed:
            sizes[2 * index] |= SIZE_COMPRESSED
        self.value_sizes, self.min_size = bytes(sizes), min_size

    def add_cascade(self, bint on_update, bytes cascade not None, number, bytes layout, watched=None):
        cdef MappedTable table = MappedTable(self.value_sizes, number, layout)
        table.cascade = cascade
        if watched is not None:
            table.watched = bytes([index in watched for index in range(len(self.value_sizes) // 2)])
        if on_update:
            self.on_update = table
        else:
            self.on_delete = table

    cdef MappedTable for_rows(self, Span rows, const RowsFormat* format, uint64_t flags):
        """Return the variant for these rows if they have cascaded, or else this table."""
        cdef MappedTable table = self.on_update if format.op == OP_UPDATE else self.on_delete
        if table is None or format.op == OP_INSERT or flags & (NO_FOREIGN_KEY_CHECKS_F | USE_SQL_FOREIGN_KEY_F):
            return self
        if table.watched is None or changes_column(rows, format, <const uint8_t*><const char*>table.watched):
            return table
        return self


cdef inline uint64_t commit_time(Span body) except? 0xFFFFFFFFFFFFFFFF:
    """Return the original commit time of MySQL 8's Gtid_event, which is the same on every replica; or 0."""
    cdef uint64_t immediate, flag = <uint64_t>1 << 55
    if left(&body) < 49:
        return 0
    take(&body, 42)
    immediate = take_le(&body, 7)
    if immediate & flag:
        return take_le(&body, 7) or immediate ^ flag
    return immediate


@cython.final
cdef class Scanner(Frames):
    cdef size_t batch_size
    cdef readonly uint64_t boundary
    cdef public uint64_t delivered, latest_time, stops_at_row
    cdef readonly uint64_t passed
    cdef public bint stops_at_begin

    # The current run of consecutive GTIDs. From `run_first` up to `run_next` they are finished. Those from
    # there up to `run_limit` have not been seen before.
    cdef bytes run_key, run_prefix
    cdef uint64_t run_first, run_next, run_limit

    # The open transaction.
    cdef readonly bint is_open
    cdef public bint is_group, stops_at_end, is_skipped
    cdef public uint64_t ordinal, thread_id
    cdef bint is_numbered
    cdef uint64_t time, opened_at
    cdef Buffer name, tx, begin, held
    cdef dict held_layouts, tables_by_id
    cdef readonly set held_cascades, out_cascades
    cdef StatementCascades statement

    # The latest event: the ordinal of its first row, and how much of its body is taken if it is split across records.
    cdef uint64_t event_ordinal
    cdef size_t resume_at

    cdef Buffer out
    cdef size_t held_growth, out_growth     # their rows' growth (see rows/sizes.py)
    cdef dict out_layouts, maps
    cdef str packed_for
    cdef bytes file_name

    def __init__(self, str file not None, uint64_t offset, bint checksum, size_t batch_size):
        Frames.__init__(self, file, offset, checksum)
        self.batch_size = batch_size
        self.boundary = offset
        self.run_key = self.run_prefix = b""
        self.held_layouts, self.tables_by_id, self.out_layouts, self.maps = {}, {}, {}, {}
        self.held_cascades, self.out_cascades = set(), set()
        self.statement = StatementCascades()

    @property
    def held_size(self):
        return self.held.size + self.held_growth

    @property
    def out_size(self):
        return self.out.size + self.out_growth

    def scan(self, bytes data not None, size_t at, bint inner=False):
        cdef Span source = span_of(data)
        cdef Frame frame
        take(&source, at)
        while left(&source):
            if max(self.out.size + self.out_growth, self.held.size + self.held_growth) >= self.batch_size:
                return len(data) - left(&source), False
            take_frame(source, self.checksum and not inner, &frame)
            if not inner and not self.resume_at:
                self.verify(&frame)
                self.enter(&frame)
                self.event_ordinal = self.ordinal
            elif not self.is_open:
                malformed("a compressed transaction goes on after its end")
            if not self.handle(&frame):
                return len(data) - left(&source), True
            if not self.resume_at:
                source.at += frame.size
            if self.stops_at_row and self.ordinal == self.stops_at_row:
                return len(data) - left(&source), False
        return len(data), False

    cdef int handle(self, const Frame* frame) except -1:
        """Return 1 if the event was handled here, and 0 if it is left untouched for the caller."""
        cdef uint8_t type = frame.type
        cdef Span body = frame.body
        if not self.is_open:
            if self.stops_at_begin:
                return 0
            if type == GTID_EVENT or type == MARIADB_GTID_EVENT:
                return self.on_gtid(frame)
            if type == ANONYMOUS_GTID_EVENT:
                self.open_unnumbered(frame.header, commit_time(body))
                return 1
            return 0
        if not self.is_group:
            if type == QUERY_EVENT and is_query(body, b"BEGIN", 5):
                self.is_group = True
                self.thread_id = word_at(body.at)
                return 1
            return 0
        if type == TABLE_MAP_EVENT:
            return self.is_skipped or self.on_table_map(body)
        if 23 <= type <= 25 or 30 <= type <= 32 or type == PARTIAL_UPDATE_ROWS_EVENT:
            return self.is_skipped or self.on_rows(frame)
        if type == XID_EVENT and not self.stops_at_end:
            self.commit(frame.header, True, take_le(&body, 8))
            return 1
        if type == QUERY_EVENT and not self.stops_at_end and is_query(body, b"COMMIT", 6):
            self.commit(frame.header, False, 0)
            return 1
        return type == ROWS_QUERY_EVENT or type == ANNOTATE_ROWS_EVENT

    cdef int on_gtid(self, const Frame* frame) except -1:
        cdef Span body = frame.body
        cdef uint8_t key[16]
        cdef Py_ssize_t key_size = 16
        cdef uint64_t number, time = 0
        cdef uint8_t flags = FL_STANDALONE
        if frame.type == GTID_EVENT:
            memcpy(key, take(&body, 17) + 1, 16)
            number = take_le(&body, 8)
            time = commit_time(frame.body)
        else:
            number = take_le(&body, 8)
            memcpy(key, take(&body, 4), 4)
            memcpy(key + 4, frame.header + 5, 4)
            key_size = 8
            flags = take(&body, 1)[0]
        if number != self.run_next or number >= self.run_limit:
            return 0
        if len(self.run_key) != key_size or memcmp(key, <const char*>self.run_key, key_size):
            return 0
        self.open_numbered(frame.header, time)
        self.is_group = not flags & FL_STANDALONE
        return 1

    cdef int open_numbered(self, const uint8_t* header, uint64_t time) except -1:
        self.name.size = 0
        put_bytes(&self.name, self.run_prefix)
        put_uint(&self.name, self.run_next)
        self.is_numbered = True
        return self.open_named(header, time)

    cdef int open_unnumbered(self, const uint8_t* header, uint64_t time) except -1:
        self.name.size = 0
        put_bytes(&self.name, self.encoded_file())
        put_byte(&self.name, c':')
        put_uint(&self.name, self.start)
        self.is_numbered = False
        return self.open_named(header, time)

    cdef int open_named(self, const uint8_t* header, uint64_t time) except -1:
        self.is_open = True
        self.time = time
        self.opened_at = time or <uint64_t>word_at(header) * 1000000
        self.ordinal = self.event_ordinal = self.thread_id = 0
        self.tx.size = self.begin.size = 0
        pack_str(&self.tx, self.name.data, self.name.size)
        return self.put_head(&self.begin, RECORD_BEGIN, 0, header)

    cdef inline bytes encoded_file(self):
        if self.packed_for is not self.file:
            self.file_name = self.file.encode("utf-8", "replace")
            self.packed_for = self.file
        return self.file_name

    cdef int put_head(self, Buffer* out, int record, int more, const uint8_t* header) except -1:
        cdef bytes file = self.encoded_file()
        pack_array(out, 6 + more)
        pack_uint(out, record)
        put(out, self.tx.data, self.tx.size)
        pack_uint(out, self.time or <uint64_t>word_at(header) * 1000000)
        pack_str(out, <const char*>file, len(file))
        pack_uint(out, self.start)
        return pack_uint(out, word_at(header + 5))

    cdef int on_table_map(self, Span body) except -1:
        # The key leaves out the table's id, which changes whenever the server opens the table again.
        cdef uint64_t table_id = little_endian(take(&body, 8), 6)
        table = self.maps.get(bytes_of(body))
        if table is None:
            return 0
        self.tables_by_id[table_id] = table
        return 1

    cdef int on_rows(self, const Frame* frame) except -1:
        cdef Span body = frame.body
        cdef RowsFormat format
        cdef uint64_t first, count = 0, extra, second
        cdef uint64_t table_id = take_le(&body, 6)
        cdef uint64_t flags = take_le(&body, 2)
        if frame.type >= 30:
            extra = take_le(&body, 2)
            if extra < 2:
                malformed("a rows event's extra data has a bad length")
            take(&body, extra - 2)
        cdef MappedTable table = self.tables_by_id.get(table_id)
        if table is None:
            if left(&body) == 1 and not body.at[0]:
                # An event of no table and no columns only marks the end of a statement.
                return 1
            malformed("a rows event comes without its table map")
        cdef const uint8_t* columns = body.at
        open_rows(&body, &format, table.value_sizes, frame.type)
        cdef size_t columns_size = body.at - columns
        if self.resume_at:
            body = frame.body
            take(&body, self.resume_at)
        while left(&body) and self.ordinal < self.delivered:
            skip_row(&body, &format)
            self.ordinal += 1
        cdef Span rows = body
        cdef size_t size = 0, minimum = format.images * table.min_size
        while left(&body) and (size < self.batch_size or table.layout is None):
            size += max(<size_t>skip_row(&body, &format), minimum)
            count += 1
            if self.ordinal + count == self.stops_at_row:
                break
        rows.end = body.at
        self.resume_at = body.at - frame.body.at if left(&body) else 0
        first = self.ordinal
        self.ordinal += count
        if not count:
            return 1
        if table.on_outdated_delete is not None and self.statement.may_be_outdated(table_id, format.op, flags):
            self.held_cascades.add(table.on_outdated_delete)
        table = table.for_rows(rows, &format, flags)
        self.statement.add(table_id, format.op, flags, table.cascade is not None)
        if table.cascade is not None:
            self.held_cascades.add(table.cascade)
        if table.layout is None:
            return 1
        self.held_layouts[table.number] = table.layout
        self.held_growth += size - left(&rows)
        self.put_head(&self.held, RECORD_RAW_ROWS, 6, frame.header)
        second = word_at(frame.header)
        pack_thread(&self.held, self.thread_id, second, self.time or second * 1000000, first - self.event_ordinal)
        pack_uint(&self.held, table.number)
        pack_uint(&self.held, frame.type)
        pack_uint(&self.held, first)
        pack_uint(&self.held, count)
        pack_length(&self.held, 0xC4, columns_size + left(&rows))
        put(&self.held, columns, columns_size)
        put(&self.held, rows.at, left(&rows))
        return 1

    cdef int commit(self, const uint8_t* header, bint has_xid, uint64_t xid) except -1:
        if self.held_cascades:
            self.out_cascades.update(self.held_cascades)
        # If some rows were delivered before, so was the BEGIN.
        if self.held.size or self.delivered:
            if not self.delivered:
                put(&self.out, self.begin.data, self.begin.size)
            put(&self.out, self.held.data, self.held.size)
            self.out_growth += self.held_growth
            self.out_layouts.update(self.held_layouts)
            self.put_head(&self.out, RECORD_COMMIT, 1, header)
            if has_xid:
                pack_uint(&self.out, xid)
            else:
                pack_nil(&self.out)
        return self.close()

    cpdef int close(self) except -1:
        if self.is_open:
            self.passed += 1
            self.latest_time = self.opened_at
        self.run_next += self.is_numbered
        self.boundary = self.offset
        self.delivered = 0
        return self.abandon()

    cpdef int abandon(self) except -1:
        self.is_open = self.is_group = self.stops_at_end = self.is_skipped = self.is_numbered = False
        self.held.size = self.held_growth = self.resume_at = 0
        self.held_layouts.clear()
        self.held_cascades.clear()
        self.statement.clear()
        self.tables_by_id.clear()
        return 0

    def finish(self, bytes event not None, xid):
        cdef Span source = span_of(event)
        self.commit(take(&source, HEADER_SIZE), xid is not None, xid or 0)

    def advance_boundary(self):
        self.boundary = self.offset

    def start_run(self, bytes key not None, str prefix not None, uint64_t number, uint64_t limit):
        self.run_key = key
        self.run_prefix = prefix.encode()
        self.run_first = self.run_next = number
        self.run_limit = limit

    def take_run(self):
        finished = range(self.run_first, self.run_next)
        self.run_first = self.run_next
        return finished

    def open(self, bytes event not None, uint64_t time, *, bint numbered):
        cdef Span source = span_of(event)
        if numbered:
            self.open_numbered(take(&source, HEADER_SIZE), time)
        else:
            self.open_unnumbered(take(&source, HEADER_SIZE), time)

    def add_table_map(self, bytes body not None, MappedTable table not None):
        if len(self.maps) >= MAX_TABLE_MAPS:
            self.maps.clear()
        self.maps[body[8:]] = table
        self.on_table_map(span_of(body))

    def clear_table_maps(self):
        self.maps.clear()

    def head(self, int record, int more, bytes event not None):
        cdef Span source = span_of(event)
        cdef const uint8_t* header = take(&source, HEADER_SIZE)
        self.name.size = 0
        self.put_head(&self.name, record, more, header)
        return contents(&self.name)

    def begin_record(self):
        return contents(&self.begin)

    def hold(self, bytes record not None):
        put_bytes(&self.held, record)

    def take_held(self):
        layouts, self.held_layouts = self.held_layouts, {}
        growth, self.held_growth = self.held_growth, 0
        return layouts, self.drain(&self.held), growth

    def emit(self, dict layouts not None, bytes records not None, size_t growth=0):
        self.out_growth += growth
        self.out_layouts.update(layouts)
        put_bytes(&self.out, records)

    def take_out(self):
        layouts, self.out_layouts = self.out_layouts, {}
        growth, self.out_growth = self.out_growth, 0
        return layouts, self.drain(&self.out), growth

    cdef bytes drain(self, Buffer* buffer):
        cdef bytes records = take_contents(buffer)
        if buffer.capacity > 8 * self.batch_size:
            # One huge row must not keep its memory.
            release(buffer)
        return records
