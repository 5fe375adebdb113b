# Fills in the templates of templates.py. What the rows of a batch or a record share is written once for them.

# The slots from SLOT_SOURCE_TS_MS on may change with each record, and those from SLOT_BEFORE on with each row.
cdef enum Slot:
    SLOT_VERSION, SLOT_CONNECTOR, SLOT_NAME, SLOT_SEQUENCE, SLOT_QUERY, SLOT_TS_MS, SLOT_TS_US, SLOT_TS_NS
    SLOT_SOURCE_TS_MS, SLOT_SOURCE_TS_US, SLOT_SOURCE_TS_NS, SLOT_SNAPSHOT, SLOT_DB, SLOT_TABLE, SLOT_SERVER_ID
    SLOT_GTID, SLOT_FILE, SLOT_POS, SLOT_THREAD, SLOT_TRANSACTION_ID
    SLOT_BEFORE, SLOT_AFTER, SLOT_COLUMNS, SLOT_DELETED, SLOT_OP, SLOT_ROW, SLOT_TOTAL_ORDER, SLOT_COLLECTION_ORDER
    SLOT_END

# The path of each slot, in the same order.
cdef list PATHS = """
    source.version source.connector source.name source.sequence source.query ts_ms ts_us ts_ns
    source.ts_ms source.ts_us source.ts_ns source.snapshot source.db source.table source.server_id
    source.gtid source.file source.pos source.thread transaction.id
    before after columns deleted op source.row transaction.total_order transaction.data_collection_order
""".split()


cdef struct Step:
    size_t end              # where the text before the slot ends
    uint8_t slot
    int8_t branch


cdef inline void set_number(Item* slot, uint64_t number) noexcept:
    slot.type, slot.number = ITEM_UINT, number


cdef inline void set_text(Item* slot, const void* text, size_t size) noexcept:
    slot.type, slot.data, slot.number = ITEM_STR, <const uint8_t*>text, size


cdef inline void set_times(Item* slots, uint64_t micros) noexcept:
    """Set three slots, to the time in milliseconds, microseconds and nanoseconds."""
    set_number(slots, micros // 1000)
    set_number(slots + 1, micros)
    set_number(slots + 2, micros * 1000)


cdef inline int put_slot(Buffer* out, bint is_avro, int branch, const Item* slot) except -1:
    if slot.type == ITEM_NIL:
        return emit_null(out, is_avro, branch)
    emit_branch(out, is_avro, branch)
    if slot.type == ITEM_STR:
        return emit_string(out, is_avro, slot.data, slot.number)
    return emit_integer(out, is_avro, slot.number)


cdef bytes header_of(const Item* slot):
    """Return the value as Kafka Connect's default header converter writes it."""
    return b"%d" % slot.number if slot.type == ITEM_UINT else data_of(slot)


@cython.final
cdef class CompiledTemplate:
    cdef bint is_avro
    cdef Buffer text
    cdef vector[Step] steps     # the last has SLOT_END

    def __init__(self, template, bint is_avro):
        self.is_avro = is_avro
        for part in template:
            if isinstance(part, bytes):
                put_bytes(&self.text, part)
            else:
                self.steps.push_back(Step(self.text.size, PATHS.index(part.path), part.branch))
        self.steps.push_back(Step(self.text.size, SLOT_END, NO_BRANCH))

    cdef int bind(self, CompiledTemplate template, const Item* slots, Slot end) except -1:
        """Become `template`, with the slots before `end` filled in."""
        cdef size_t start = 0
        cdef Step step
        self.text.size = 0
        self.steps.clear()
        for step in template.steps:
            put(&self.text, template.text.data + start, step.end - start)
            start = step.end
            if step.slot < end:
                put_slot(&self.text, self.is_avro, step.branch, slots + step.slot)
            else:
                self.steps.push_back(Step(self.text.size, step.slot, step.branch))
        return 0

    cdef inline int fill(self, Buffer* out, const Item* slots, RowImage before, RowImage after) except -1:
        cdef size_t start = 0
        cdef Step step
        for step in self.steps:
            put(out, self.text.data + start, step.end - start)
            start = step.end
            if step.slot == SLOT_BEFORE:
                put_image(out, self.is_avro, step.branch, before)
            elif step.slot == SLOT_AFTER:
                put_image(out, self.is_avro, step.branch, after)
            elif step.slot == SLOT_COLUMNS:
                put_columns(out, self.is_avro, after)
            elif step.slot != SLOT_END:
                put_slot(out, self.is_avro, step.branch, slots + step.slot)
        return 0
