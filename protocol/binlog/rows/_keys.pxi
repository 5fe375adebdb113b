# Extracts rows' keys, which have the same bytes from the binlog as from a result set. A key is a msgpack array of its
# values. Text keeps its stored bytes, and ENUM and SET their numbers, so that no conversion loses anything.

cdef class KeyReader:
    cdef RowPlan plan
    cdef Buffer out, scratch, values

    def __cinit__(self, RowPlan plan not None):
        self.plan = plan

    cdef bytes key(self, const Value* values, const Value* before):
        """A column that an update's after image lacks has not changed."""
        cdef size_t index
        cdef const Value* value
        cdef const ColumnPlan* column
        self.out.size = 0
        pack_array(&self.out, len(self.plan.key))
        for index in self.plan.key:
            column, value = &self.plan.columns[index], &values[index]
            if value.state == VALUE_ABSENT and before != NULL:
                value = &before[index]
            if value.state == VALUE_WHOLE:
                column.pack_key(&self.out, value.data, column, &self.scratch)
            else:
                pack_nil(&self.out)
        return contents(&self.out)

    cdef bytes next_key(self, Span* body):
        if not self.plan.is_result:
            malformed("the rows of a result have the layout of binlog rows")
        cdef Value* values = <Value*>reserve(&self.values, self.plan.count * sizeof(Value))
        take_result_row(body, self.plan.columns.data(), self.plan.count, values)
        return self.key(values, NULL)

    def of_result(self, bytes body not None):
        cdef Span rows = span_of(body)
        cdef list keys = []
        while left(&rows):
            keys.append(self.next_key(&rows))
        return keys

    def last(self, bytes body not None):
        cdef Span rows = span_of(body), last = rows
        while left(&rows):
            last = rows
            take(&rows, take_le(&rows, 4))
        return self.next_key(&last) if left(&last) else None

    def without(self, bytes body not None, keys):
        cdef Span rows = span_of(body)
        cdef Buffer kept
        cdef const uint8_t* start
        cdef size_t count = 0
        while left(&rows):
            start = rows.at
            if self.next_key(&rows) not in keys:
                put(&kept, start, rows.at - start)
                count += 1
        return contents(&kept), count

    def of_event(self, bytes body not None, uint8_t event_type):
        cdef Span rows = span_of(body)
        cdef RowsFormat format
        cdef list keys = []
        cdef size_t index
        cdef bint partial
        open_rows(&rows, &format, self.plan.value_sizes, event_type)
        cdef Value* first = <Value*>reserve(&self.values, 2 * format.count * sizeof(Value))
        cdef Value* after = first + (format.images - 1) * format.count
        while left(&rows):
            take_image(&rows, &format, 0, first)
            if format.op != OP_INSERT:
                keys.append((self.key(first, NULL), False))
            if format.op == OP_UPDATE:
                take_image(&rows, &format, 1, after)
            if format.op != OP_DELETE:
                partial = False
                for index in range(self.plan.count):
                    partial |= after[index].state == VALUE_ABSENT
                keys.append((self.key(after, first), partial))
        return keys
