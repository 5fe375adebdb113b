"""Writes the `debezium` format: an envelope for each row and, for messages, also keys, tombstones and headers."""

include "../_batch_writer.pxi"
include "../_java.pxi"
include "../_jackson.pxi"
include "_values.pxi"
include "_images.pxi"

from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Table

cdef const char* LETTERS = b"cudr"
cdef JsonImage NO_IMAGE = JsonImage()


@cython.final
cdef class EnvelopeWriter(BatchWriter):
    cdef object prepare
    cdef bint schemas, tombstones, skips_truncates
    cdef bint skips[4]
    cdef bytes source_prefix, suffix
    cdef JsonImage before, after
    cdef Buffer key
    cdef Buffer source      # the current record's `source`, up to its `row`
    cdef Buffer thread      # from there to the op
    cdef DebeziumTable mapped
    cdef bytes usual_prefix
    cdef Head latest        # the head of the latest record of rows
    cdef uint64_t row

    def __init__(self, stored, settings, prepare):
        self.records, self.prepare = open_payload(stored.batch.payload, prepare), prepare
        self.before, self.after = JsonImage(), JsonImage()
        self.schemas, self.tombstones = settings.schemas, settings.tombstones
        self.skips = [letter in settings.skipped for letter in "cudr"]
        self.skips_truncates = "t" in settings.skipped
        self.source_prefix = (
            b',"source":{"version":"3.6.3.Tailrace","connector":"mysql","name":%s,"ts_ms":' % quoted(settings.prefix)
        )
        micros = stored.time
        self.suffix = b'","ts_ms":%d,"ts_us":%d,"ts_ns":%d}' % (micros // 1000, micros, micros * 1000)
        self.suffix += b"}" * self.schemas

    cdef int rows(self, Span* source, const Head* head, const RowsHead* rows, FormatTable table) except -1:
        cdef uint64_t index
        cdef str id = None
        cdef bint is_read = rows.op == OP_READ
        # Debezium takes the commit's time only from a GTID's event.
        cdef uint64_t time = head.time if has_gtid(head) else rows.second * 1000000
        self.set_source(<DebeziumTable>table, head, time, is_read)
        self.set_thread(rows.thread_id)
        # One event may be cut into several records or batches, and no two rows may share a `pos` and a `row`.
        if is_read or head.pos != self.latest.pos or not is_same(&head.file, &self.latest.file):
            self.row = rows.row
        self.latest = head[0]
        if self.skips[rows.op]:
            return 0
        for index in range(rows.count):
            self.before.read(source, self.mapped, head, is_read)
            self.after.read(source, self.mapped, head, is_read)
            if self.collected is not None:
                id = id_of(head, &rows.ordinal, index)
            # If the new row were partial, a delete and a create would lose the columns that it lacks.
            if changes_key(self.mapped, self.before, self.after) and self.after.is_complete():
                self.key_change(id)
            else:
                self.change(id, rows.op, self.before, self.after, ())
            self.row += not is_read
        return 0

    cdef int key_change(self, str id) except -1:
        cdef tuple to = (), since = ()
        if self.collected is not None:
            to = (("__debezium.newkey", key_text(&self.key, self.mapped, self.after, NO_IMAGE, False)),)
            since = (("__debezium.oldkey", key_text(&self.key, self.mapped, self.before, NO_IMAGE, False)),)
        if not self.skips[OP_DELETE]:
            self.change(id and f"{id}/delete", OP_DELETE, self.before, NO_IMAGE, to)
        if not self.skips[OP_INSERT]:
            self.change(id, OP_INSERT, NO_IMAGE, self.after, since)
        return 0

    cdef inline int change(self, str id, int op, JsonImage before, JsonImage after, tuple headers) except -1:
        self.envelope(LETTERS[op], before, after)
        if self.collected is None:
            return 0
        key = key_text(&self.key, self.mapped, after, before, self.schemas)
        self.add(id, key, take_contents(&self.out), headers)
        if op == OP_DELETE and self.tombstones:
            self.add(f"{id}/tombstone", key, None, headers)
        return 0

    cdef int add(self, str id, bytes key, bytes value, tuple headers) except -1:
        # Without a key, all of a table's changes must share a partition to stay in order.
        partition_key = self.mapped.db + self.mapped.name if key is None else None
        self.collected.append(message_of(id, self.mapped.table, key, value, headers, partition_key))
        return 0

    cdef int envelope(self, uint8_t op, JsonImage before, JsonImage after) except -1:
        cdef Buffer* out = &self.out
        if self.schemas and (before.has_fallback or after.has_fallback):
            forms = (before if before.present else after).forms_or(self.mapped.declared)
            after_forms = after.forms_or(self.mapped.declared) if after.present else forms
            put_bytes(out, self.mapped.schema_prefix(forms, after_forms))
        elif self.schemas:
            put_bytes(out, self.usual_prefix)
        put_literal(out, b'{"before":')
        put_image(out, before)
        put_literal(out, b',"after":')
        put_image(out, after)
        put(out, self.source.data, self.source.size)
        put_uint(out, self.row)
        put(out, self.thread.data, self.thread.size)
        put_byte(out, op)
        put_bytes(out, self.suffix)
        return put_byte(out, c'\n') if self.collected is None else 0

    @cython.cdivision(True)
    cdef int set_source(self, DebeziumTable mapped, const Head* head, uint64_t time, bint is_read) except -1:
        cdef Buffer* out = &self.source
        if self.schemas and mapped is not self.mapped:
            self.usual_prefix = mapped.schema_prefix(mapped.declared, mapped.declared)
        self.mapped = mapped
        out.size = 0
        put_bytes(out, self.source_prefix)
        put_uint(out, time // 1000)
        put_literal(out, b',"snapshot":"')
        put_literal(out, <const char*>b"true" if is_read else <const char*>b"false")
        put_literal(out, b'","db":')
        put_bytes(out, mapped.db)
        put_literal(out, b',"sequence":null,"ts_us":')
        put_uint(out, time)
        put_literal(out, b',"ts_ns":')
        put_uint(out, time)
        put(out, b"000", 3 if time else 0)
        put_literal(out, b',"table":')
        put_bytes(out, mapped.name)
        put_literal(out, b',"server_id":')
        put_uint(out, 0 if is_read else head.server_id)
        put_literal(out, b',"gtid":')
        if has_gtid(head):
            put_text(out, &head.tx)
        else:
            put_literal(out, b"null")
        put_literal(out, b',"file":')
        put_string(out, head.file.data, head.file.number)
        put_literal(out, b',"pos":')
        put_uint(out, head.pos)
        return put_literal(out, b',"row":')

    cdef int set_thread(self, uint64_t thread_id) except -1:
        self.thread.size = 0
        put_literal(&self.thread, b',"thread":')
        if thread_id:
            put_uint(&self.thread, thread_id)
        else:
            put_literal(&self.thread, b"null")
        return put_literal(&self.thread, b',"query":null},"transaction":null,"op":"')

    cdef int ddl(self, const Head* head, DdlBody* ddl) except -1:
        if self.skips_truncates or text_of(&ddl.op) != "truncate" or ddl.table.type == ITEM_NIL:
            return 0
        table = Table("", "", ())
        if ddl.outcome.type != ITEM_NIL:
            table = DdlOutcome.unpack(data_of(&ddl.outcome)).definition or table
        cdef uint64_t unit = 1000 if has_gtid(head) else 1000000
        table = table._replace(db=text_of(&ddl.db) or "", name=text_of(&ddl.table))
        self.set_source(self.prepare(table.pack()), head, head.time // unit * unit, False)
        self.set_thread(0)
        self.row = 0
        self.envelope(c't', NO_IMAGE, NO_IMAGE)
        if self.collected is not None:
            self.add(id_of(head, &ddl.ordinal, 0), None, take_contents(&self.out), ())
        return 0


cdef inline bint starts_with(const Item* text, const void* start, size_t size) noexcept:
    return text.number >= size and (not size or not memcmp(text.data, start, size))


cdef inline bint is_same(const Item* one, const Item* other) noexcept:
    return one.number == other.number and starts_with(one, other.data, other.number)


cdef bint has_gtid(const Head* head) noexcept:
    """A transaction without a GTID is named by its file and offset, and a snapshot by its number."""
    cdef size_t size = head.file.number
    if head.tx.type != ITEM_STR or starts_with(&head.tx, b"snapshot-", 9):
        return False
    return not (head.tx.number > size and starts_with(&head.tx, head.file.data, size) and head.tx.data[size] == c':')
