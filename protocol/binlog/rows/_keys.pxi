# Rows' keys, the same bytes from the log as from a result: a msgpack array of the key's values, with text as its
# stored bytes and ENUM and SET as their numbers, so that nothing is lost to a conversion.

cdef class Keys:
    cdef Plan plan
    cdef Buffer out, scratch, values

    def __cinit__(self, Plan plan not None):
        self.plan = plan

    def __dealloc__(self):
        release(&self.out)
        release(&self.scratch)
        release(&self.values)

    cdef bytes key(self, const Value* values, const Value* before):
        """What an update's second image lacks has not changed."""
        cdef size_t index
        cdef const Value* value
        cdef const Col* column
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
        if not self.plan.sent:
            malformed("the rows of a result have the layout of the log's")
        cdef Value* values = <Value*>reserve(&self.values, self.plan.count * sizeof(Value))
        take_sent_row(body, self.plan.columns, self.plan.count, values)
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
        cdef Buffer kept = Buffer(NULL, 0, 0)
        cdef const uint8_t* start
        cdef size_t count = 0
        try:
            while left(&rows):
                start = rows.at
                if self.next_key(&rows) not in keys:
                    put(&kept, start, rows.at - start)
                    count += 1
            return contents(&kept), count
        finally:
            release(&kept)

    def of_event(self, bytes body not None, uint8_t event_type):
        cdef Span rows = span_of(body)
        cdef RowShape shape
        cdef list keys = []
        cdef size_t index
        cdef bint partial
        open_rows(&rows, &shape, self.plan.shape, event_type)
        cdef Value* first = <Value*>reserve(&self.values, 2 * shape.count * sizeof(Value))
        cdef Value* after = first + (shape.images - 1) * shape.count
        while left(&rows):
            take_image(&rows, &shape, 0, first)
            if shape.op != OP_INSERT:
                keys.append((self.key(first, NULL), False))
            if shape.op == OP_UPDATE:
                take_image(&rows, &shape, 1, after)
            if shape.op != OP_DELETE:
                partial = False
                for index in range(self.plan.count):
                    partial |= after[index].state == VALUE_ABSENT
                keys.append((self.key(after, first), partial))
        return keys
