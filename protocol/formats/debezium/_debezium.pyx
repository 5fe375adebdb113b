"""Writes the rows of the `debezium` format: their values and, for messages, also keys, tombstones and headers."""

include "../_batch_writer.pxi"
include "../_java.pxi"
include "../_jackson.pxi"
include "_encodings.pxi"
include "_values.pxi"
include "_images.pxi"
include "_templates.pxi"
include "_markers.pxi"

from tailrace.protocol.batch.records import as_records
from tailrace.protocol.formats.debezium.schemas import VERSION
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Table

cdef enum:
    OP_TRUNCATE = 4

cdef const char* LETTERS = b"cudrt"
cdef RowImage NO_IMAGE = RowImage()


@cython.final
cdef class MessagePlan:
    cdef object prepare
    cdef bytes version, connector, name
    cdef bint has_schema, keys_are_avro, keys_have_schema
    cdef CompiledTemplate plain, with_transaction
    cdef bint skips[5]
    cdef bint tombstones, has_markers, has_simple_headers
    cdef tuple context_headers
    cdef bint unwraps, drops_deletes, rewrites_deletes
    cdef list headers       # the name and the slot of each added header
    cdef tuple tombstone_headers

    def __init__(self, settings, prepare, plain, with_transaction):
        unwrap = settings.unwrap
        self.prepare = prepare
        self.version, self.connector = VERSION.encode(), settings.connector.encode()
        self.name = settings.prefix.encode()
        self.has_schema = settings.values.has_schema
        self.keys_are_avro, self.keys_have_schema = settings.keys.is_avro, settings.keys.has_schema
        self.plain = CompiledTemplate(plain, settings.values.is_avro)
        self.with_transaction = CompiledTemplate(with_transaction, settings.values.is_avro)
        self.skips = [letter in settings.skipped for letter in "cudrt"]
        self.tombstones, self.has_markers = settings.tombstones, settings.has_markers
        self.has_simple_headers, self.context_headers = settings.has_simple_headers, settings.context_headers
        self.unwraps, self.headers, self.tombstone_headers = unwrap is not None, [], ()
        if unwrap:
            self.tombstones &= unwrap.keeps_tombstones
            self.drops_deletes, self.rewrites_deletes = unwrap.deletes == "drop", unwrap.deletes == "rewrite"
            self.headers = [(each.name, PATHS.index(each.path)) for each in unwrap.headers]
            self.tombstone_headers = tuple([(each.name, b"d") for each in unwrap.headers if each.path == "op"])


@cython.final
cdef class RowWriter(BatchWriter):
    cdef MessagePlan plan
    cdef object observer
    cdef RowImage before, after
    cdef KeyWriter keys, header_keys
    cdef Item slots[<int>SLOT_END]
    cdef CompiledTemplate plain, with_transaction   # bound to the batch
    cdef CompiledTemplate template                  # bound to the current record
    cdef DebeziumTable mapped
    cdef bytes transaction_id
    cdef SnapshotMarkers markers    # made at the first row that has marks
    cdef bytes marker
    cdef uint64_t counted   # the current record's messages, without tombstones
    cdef Head latest        # the head of the latest record of rows
    cdef uint64_t row

    def __init__(self, stored, MessagePlan plan not None, observer=None):
        self.records, self.plan, self.observer = open_payload(stored.batch.payload, plan.prepare), plan, observer
        self.before, self.after = RowImage(), RowImage()
        self.keys = KeyWriter(plan.keys_are_avro, plan.keys_have_schema, is_routed=True)
        self.header_keys = KeyWriter(False, False)
        self.template, self.plain, self.with_transaction = [CompiledTemplate((), plan.plain.is_avro) for _ in range(3)]
        set_text(&self.slots[<int>SLOT_VERSION], <const char*>plan.version, len(plan.version))
        set_text(&self.slots[<int>SLOT_CONNECTOR], <const char*>plan.connector, len(plan.connector))
        set_text(&self.slots[<int>SLOT_NAME], <const char*>plan.name, len(plan.name))
        self.slots[<int>SLOT_SEQUENCE].type = self.slots[<int>SLOT_QUERY].type = ITEM_NIL
        set_times(&self.slots[<int>SLOT_TS_MS], stored.time)
        self.plain.bind(plan.plain, self.slots, SLOT_SOURCE_TS_MS)
        self.with_transaction.bind(plan.with_transaction, self.slots, SLOT_SOURCE_TS_MS)

    cdef int write(self) except -1:
        cdef RecordCursor records = self.records
        while records.next():
            if records.head.type == RECORD_ROWS:
                self.rows(&records.source, &records.head, &records.rows, records.table)
                continue
            if self.observer is not None:
                messages = self.observer.record(as_records([records.unpacked()])[0])
                if self.collected is not None:
                    self.collected.extend(messages)
            if records.head.type == RECORD_DDL:
                self.ddl(&records.head, &records.ddl)
        return 0

    cdef int rows(self, Span* source, const Head* head, const RowsHead* rows, FormatTable table) except -1:
        cdef uint64_t index
        cdef str id = None
        cdef bint unwraps, is_read = rows.op == OP_READ
        # One event may be cut into several records or batches, and no two rows may share a `pos` and a `row`.
        if is_read or head.pos != self.latest.pos or not is_same(&head.file, &self.latest.file):
            self.row = 0 if is_read else rows.row
        self.latest = head[0]
        if self.plan.skips[rows.op]:
            return 0
        # Debezium takes the commit's time only from a GTID's event.
        cdef uint64_t time = head.time if has_gtid(head) else rows.second * 1000000
        self.start_record(<DebeziumTable>table, head, time, rows.thread_id, is_read)
        for index in range(rows.count):
            if is_read and rows.row and self.plan.has_markers:
                self.set_marker(head, rows.row)
            self.before.read(source, self.mapped, head, is_read)
            self.after.read(source, self.mapped, head, is_read)
            if self.mapped.outbox is not None:
                id = id_of(head, &rows.ordinal, index)
            elif self.collected is not None:
                id = id_of(head, &rows.ordinal, index)
                if self.mapped.has_custom_key:
                    self.require_key(head)
            unwraps = self.plan.unwraps and self.mapped.outbox is None
            if unwraps and self.after.has_fallback:
                self.complete_row()
            # If the new row were partial, a delete and a create would lose the columns that it lacks. But an unwrapped
            # update would not even show the old key.
            if changes_key(self.mapped, self.before, self.after) and (unwraps or self.after.is_complete()):
                self.key_change(id)
            else:
                self.change(id, rows.op, self.before, self.after, self.plan.context_headers)
            self.row += not is_read
        return self.end_record()

    cdef int ddl(self, const Head* head, DdlBody* ddl) except -1:
        if self.plan.skips[OP_TRUNCATE] or text_of(&ddl.op) != "truncate" or ddl.table.type == ITEM_NIL:
            return 0
        table = Table("", "", ())
        if ddl.outcome.type != ITEM_NIL:
            table = DdlOutcome.unpack(data_of(&ddl.outcome)).definition or table
        cdef uint64_t unit = 1000 if has_gtid(head) else 1000000
        table = table._replace(db=text_of(&ddl.db) or "", name=text_of(&ddl.table))
        self.start_record(self.plan.prepare(table.pack()), head, head.time // unit * unit, 0, False)
        self.row = 0
        id = None if self.collected is None else id_of(head, &ddl.ordinal, 0)
        self.change(id, OP_TRUNCATE, NO_IMAGE, NO_IMAGE, self.plan.context_headers)
        return self.end_record()

    cdef int start_record(
        self, DebeziumTable mapped, const Head* head, uint64_t time, uint64_t thread_id, bint is_read
    ) except -1:
        cdef Item* slots = self.slots
        self.mapped, self.marker = mapped, NO_MARKER
        set_times(slots + SLOT_SOURCE_TS_MS, time)
        set_text(slots + SLOT_SNAPSHOT, <const char*>b"true" if is_read else <const char*>b"false", 5 - is_read)
        if self.plan.unwraps and not is_read:  # The envelope's "false" is its schema's default, which is not copied.
            slots[<int>SLOT_SNAPSHOT].type = ITEM_NIL
        set_text(slots + SLOT_DB, <const char*>mapped.db, len(mapped.db))
        set_text(slots + SLOT_TABLE, <const char*>mapped.name, len(mapped.name))
        set_number(slots + SLOT_SERVER_ID, 0 if is_read else head.server_id)
        set_text(slots + SLOT_GTID, head.tx.data, head.tx.number)
        if not has_gtid(head):
            slots[<int>SLOT_GTID].type = ITEM_NIL
        set_text(slots + SLOT_FILE, head.file.data, head.file.number)
        set_number(slots + SLOT_POS, head.pos)
        set_number(slots + SLOT_THREAD, thread_id)
        if not thread_id:
            slots[<int>SLOT_THREAD].type = ITEM_NIL
        self.set_transaction(head)
        return self.bind_record()

    cdef inline int bind_record(self) except -1:
        cdef CompiledTemplate template = self.plain if self.transaction_id is None else self.with_transaction
        return self.template.bind(template, self.slots, SLOT_BEFORE)

    cdef int set_marker(self, const Head* head, uint64_t marks) except -1:
        if self.markers is None:
            self.markers = SnapshotMarkers(self.records.data, self.plan.prepare)
        cdef bytes marker = self.markers.take(head, marks)
        if marker is self.marker:
            return 0
        self.marker = marker
        set_text(&self.slots[<int>SLOT_SNAPSHOT], <const char*>marker, len(marker))
        return self.bind_record()

    cdef int set_transaction(self, const Head* head) except -1:
        cdef Item* slots = self.slots
        found = None
        if self.observer is not None:
            found = self.observer.before_rows(text_of(&head.tx), self.mapped.table.db, self.mapped.table.name)
        self.counted = 0
        if found is None:
            self.transaction_id = None
            slots[<int>SLOT_TRANSACTION_ID].type = ITEM_NIL
            slots[<int>SLOT_TOTAL_ORDER].type = slots[<int>SLOT_COLLECTION_ORDER].type = ITEM_NIL
            return 0
        self.transaction_id = found[0].encode()
        set_text(slots + SLOT_TRANSACTION_ID, <const char*>self.transaction_id, len(self.transaction_id))
        set_number(slots + SLOT_TOTAL_ORDER, found[1])
        set_number(slots + SLOT_COLLECTION_ORDER, found[2])
        return 0

    cdef int end_record(self) except -1:
        if self.transaction_id is not None:
            self.observer.after_rows(self.mapped.table.db, self.mapped.table.name, self.counted)
        return 0

    cdef int require_key(self, const Head* head) except -1:
        cdef size_t index
        for index in self.mapped.key:
            if not self.before.has(index) and not self.after.has(index):
                raise self.mapped.schemas.missing_key_error(index, f"{text_of(&head.file)}:{head.pos}")
        return 0

    cdef int complete_row(self) except -1:
        if not self.after.is_complete():
            self.after.fill_in(self.before, self.plan.plain.is_avro)
            if not self.after.is_complete():
                self.mapped.schemas.warn_of_partial_row()
        return 0

    cdef int key_change(self, str id) except -1:
        cdef tuple to = (), since = ()
        if self.collected is not None:
            to = self.key_headers("__debezium.newkey", self.after)
            since = self.key_headers("__debezium.oldkey", self.before)
        if not self.plan.skips[OP_DELETE]:
            self.change(id and f"{id}/delete", OP_DELETE, self.before, NO_IMAGE, to)
        if not self.plan.skips[OP_INSERT]:
            self.change(id, OP_INSERT, NO_IMAGE, self.after, since)
        return 0

    cdef tuple key_headers(self, str name, RowImage image):
        cdef KeyWriter writer = self.header_keys
        key = writer.key(self.mapped, None, image, NO_IMAGE)
        if self.plan.has_simple_headers:
            key = self.mapped.schemas.simple_key(key, self.mapped.key, writer.forms.data()[:writer.forms.size()])
        return ((name, key),) + self.plan.context_headers

    cdef int change(self, str id, int op, RowImage before, RowImage after, tuple headers) except -1:
        cdef MessagePlan plan = self.plan
        cdef RowImage row = after if after.present else before
        cdef bint has_value = not plan.unwraps or after.present or (before.present and plan.rewrites_deletes)
        cdef str topic = None
        self.set_change(op)
        if self.mapped.outbox is not None:
            return self.outbox_change(id, op, after, headers)
        if plan.unwraps and not row.present:
            return 0
        if self.collected is not None and self.mapped.route_by >= 0:
            topic = topic_in(row, self.mapped.route_by)
        if has_value and plan.unwraps:
            self.put_value(topic, NO_IMAGE, row)
        elif has_value:
            self.put_value(topic, before, after)
        if self.collected is None:
            return put_byte(&self.out, c'\n') if has_value else 0
        key = self.keys.key(self.mapped, topic, after, before)
        if has_value or not plan.drops_deletes:
            value = take_contents(&self.out) if has_value else None
            self.add(id, topic, key, value, headers + self.added_headers() if plan.headers else headers)
        if op == OP_DELETE and plan.tombstones:
            self.add(f"{id}/tombstone", topic, key, None, headers + plan.tombstone_headers)
        return 0

    cdef int outbox_change(self, str id, int op, RowImage after, tuple headers) except -1:
        cdef Buffer image
        if op == OP_UPDATE:
            self.mapped.outbox.on_update(id)
        if op == OP_UPDATE or not after.present:
            return 0
        put_image(&image, False, NO_BRANCH, after)
        forms = after.forms_or(self.mapped.declared)
        message = self.mapped.outbox.message(id, contents(&image), forms, headers, self.collected is not None)
        if message is not None and self.collected is not None:
            self.collected.append(message)
        elif message is not None and message.value is not None:
            put_bytes(&self.out, message.value + b"\n")
        return 0

    cdef inline void set_change(self, int op) noexcept:
        cdef Item* slots = self.slots
        cdef bint is_delete = op == OP_DELETE
        set_text(slots + SLOT_OP, LETTERS + op, 1)
        set_text(slots + SLOT_DELETED, <const char*>b"true" if is_delete else <const char*>b"false", 5 - is_delete)
        set_number(slots + SLOT_ROW, self.row)
        slots[<int>SLOT_TOTAL_ORDER].number += 1
        slots[<int>SLOT_COLLECTION_ORDER].number += 1
        self.counted += 1

    cdef inline int put_value(self, str topic, RowImage before, RowImage after) except -1:
        if self.plan.has_schema:
            put_bytes(&self.out, self.mapped.value_prefix(topic, before, after))
        return self.template.fill(&self.out, self.slots, before, after)

    cdef tuple added_headers(self):
        return tuple([(name, header_of(&self.slots[<int>slot])) for name, slot in self.plan.headers])

    cdef int add(self, str id, str topic, bytes key, bytes value, tuple headers) except -1:
        # Without a key, all of a table's changes must share a partition to stay in order.
        partition_key = self.mapped.partition_key if key is None else None
        message = message_of(id, self.mapped.table, key, value, headers, partition_key)
        self.collected.append(message if topic is None else message._replace(topic=topic))
        return 0


cdef str topic_in(RowImage row, size_t column):
    """Return the column's text. Return None if it has none, so that the message goes to its table's topic."""
    cdef Span packed = row.packed(column)
    cdef Item item
    unpack(&packed, &item)
    topic = text_of(&item) if item.type == ITEM_STR else ""
    return topic if topic.strip() else None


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
