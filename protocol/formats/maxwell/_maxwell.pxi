# Writes Maxwell's rows (RowMap.toJSON) and their keys (RowIdentity).

from decimal import Decimal

from tailrace.protocol.formats.maxwell.options import first_xoffset, gtid_of, uuid_of

cdef tuple MAXWELL_TYPES = (b'insert","ts":', b'update","ts":', b'delete","ts":', b'bootstrap-insert","ts":')


@cython.final
cdef class MaxwellTable(FlatTable):
    cdef bytes table_fields, key_columns, key_prefix
    cdef list key_names     # what comes before each value of a message's key
    cdef vector[bint] shown
    cdef vector[bint] identifies

    def __init__(self, options, bytes packed):
        FlatTable.__init__(self, packed)
        table = self.table
        db, name = quoted(table.db), quoted(table.name)
        self.table_fields = b'{"database":%b,"table":%b' % (db, name)
        self.key_columns = b',"primary_key_columns":[%b]' % b",".join([quoted(each) for each in table.key])
        if options.kafka_key_format == "array":
            self.key_prefix = b"[%b,%b,[" % (db, name)
            self.key_names = [b"{%b:" % quoted(each.lower()) for each in table.key]
        else:
            self.key_prefix = self.table_fields
            self.key_names = [quoted(f"pk.{each.lower()}") + b":" for each in table.key]
        for column in table.columns:
            self.shown.push_back(not options.excludes(column.name))
            self.identifies.push_back(any([column.name in table.key, not table.key]))


cdef object maxwell_tables = lru_cache(8)(lambda options: cached(partial(MaxwellTable, options)))


@cython.final
cdef class TransactionState:
    """What one batch shows of a transaction."""

    cdef object xid
    cdef bint is_counted, is_committed
    cdef uint64_t offset
    cdef const uint8_t* last    # the images of its last record of rows, if it ends in this batch


@cython.final
cdef class MaxwellWriter(FlatWriter):
    cdef object options
    cdef dict transactions
    cdef bint commit_info, xoffset, nulls, null_zerodates, primary_keys, primary_key_columns, array_keys
    cdef bint position, gtid, server_id, thread_id
    cdef bytes pushed

    def __init__(self, stored, options, ddl_message):
        self.records = open_payload(stored.batch.payload, maxwell_tables(options))
        self.options, self.ddl_message, self.transactions = options, ddl_message, {}
        self.commit_info, self.xoffset = options.output_commit_info, options.output_xoffset
        self.nulls, self.null_zerodates = options.output_nulls, options.output_null_zerodates
        self.primary_keys, self.primary_key_columns = options.output_primary_keys, options.output_primary_key_columns
        self.position, self.gtid = options.output_binlog_position, options.output_gtid_position
        self.server_id, self.thread_id = options.output_server_id, options.output_thread_id
        self.array_keys = options.kafka_key_format == "array"
        self.pushed = b',"push_ts":%d.%06d' % divmod(stored.time, 1000000) if options.output_push_timestamp else b""
        self.look_ahead(self.records, stored.position, stored.xid)

    cdef TransactionState transaction(self, const Head* head):
        name = text_of(&head.tx)
        found = self.transactions.get(name)
        if found is None:
            found = self.transactions[name] = TransactionState.__new__(TransactionState)
        return found

    cdef int look_ahead(self, RecordCursor records, position, xid) except -1:
        """Find each xid and last row. The reader keeps a transaction's last rows in one batch with its COMMIT."""
        cdef const Head* head = &records.head
        cdef TransactionState latest = None
        cdef uint64_t latest_pos = 0
        while records.next():
            if head.type == RECORD_ROWS and records.rows.count and records.rows.op != OP_READ:
                latest, latest_pos = self.transaction(head), head.pos
                latest.last = records.source.at
            elif head.type == RECORD_COMMIT:
                self.transaction(head).is_committed = True
                self.transaction(head).xid = records.xid()
            elif head.type == RECORD_BEGIN:
                self.transaction(head).is_counted = True
        records.rewind()
        # Handlers may have dropped the commits, and the rows of the open transaction too.
        if position.rows and latest is not None and not latest.is_committed:
            if xid is None or latest_pos >= position.offset:
                latest.last = NULL
                latest.xid = xid
        return 0

    cdef int rows(self, Span* source, const Head* head, const RowsHead* rows, FormatTable prepared) except -1:
        cdef MaxwellTable flat = <MaxwellTable>prepared
        cdef Buffer* out = &self.out
        cdef TransactionState transaction = None if rows.op == OP_READ else self.transaction(head)
        cdef bint ends = transaction is not None and transaction.last == source.at
        cdef uint64_t index
        cdef bytes source_fields = self.pushed if transaction is None else self.source_fields(head, rows)
        if transaction is not None and not transaction.is_counted:
            transaction.is_counted = True
            transaction.offset = first_xoffset(text_of(&head.tx), id_of(head, &rows.ordinal, 0))
        for index in range(rows.count):
            self.next_row(source, flat)
            put_bytes(out, flat.table_fields)
            put_literal(out, b',"type":"')
            put_bytes(out, <bytes>MAXWELL_TYPES[rows.op])
            put_uint(out, head.time // 1000000)
            if transaction is not None and self.commit_info:
                self.count(transaction, ends and index == rows.count - 1)
            put_bytes(out, source_fields)
            self.images(flat, head, rows.op)
            if self.collected is None:
                put_byte(out, c'\n')
            else:
                self.send(flat, head, id_of(head, &rows.ordinal, index))
        return 0

    cdef int count(self, TransactionState transaction, bint is_last) except -1:
        if transaction.xid is not None:
            put_literal(&self.out, b',"xid":')
            put_uint(&self.out, transaction.xid)
        if is_last:
            put_literal(&self.out, b',"commit":true')
        elif self.xoffset:
            put_literal(&self.out, b',"xoffset":')
            put_uint(&self.out, transaction.offset)
        transaction.offset += 1
        return 0

    cdef bytes source_fields(self, const Head* head, const RowsHead* rows):
        cdef bytes text = b""
        if self.position and head.file.type == ITEM_STR:
            text += b',"position":' + quoted(f"{text_of(&head.file)}:{head.pos}")
        if self.gtid:
            gtid = gtid_of(text_of(&head.tx))
            text += b',"gtid":' + (b"null" if gtid is None else quoted(gtid))
        if self.server_id:
            text += b',"server_id":%d' % head.server_id
        if self.thread_id:
            text += b',"thread_id":%d' % rows.thread_id
        return text + self.pushed

    cdef int images(self, MaxwellTable flat, const Head* head, uint64_t op) except -1:
        cdef Buffer* out = &self.out
        cdef size_t column
        cdef bint has_old = False
        if self.primary_keys:
            put_literal(out, b',"primary_key":[')
            for column in flat.key:
                put_separator(out)
                self.value(flat, head, column, self.key_value(column))
            put_byte(out, c']')
        if self.primary_key_columns:
            put_bytes(out, flat.key_columns)
        put_literal(out, b',"data":{')
        for column in range(flat.count):
            if has_value(self.after, column):
                self.member(flat, head, column, &self.after[column])
            # A minimal image has what identifies the row only in `before`. Any other column may be out of date there.
            elif has_value(self.before, column) and (op == OP_DELETE or flat.identifies[column]):
                self.member(flat, head, column, &self.before[column])
        for column in range(flat.count if op == OP_UPDATE else 0):
            if not flat.shown[column] or not has_value(self.before, column) or not has_value(self.after, column):
                continue
            if not is_same(self.before[column], self.after[column]):
                if not has_old:
                    put_literal(out, b'},"old":{')
                has_old = True
                self.member(flat, head, column, &self.before[column])
        return put_literal(out, b"}}")

    cdef inline int member(self, MaxwellTable flat, const Head* head, size_t column, Span* value) except -1:
        cdef size_t start = self.out.size
        if flat.shown[column]:
            put_separator(&self.out)
            put_bytes(&self.out, <bytes>flat.names[column])
            if not self.value(flat, head, column, value) and not self.nulls:
                self.out.size = start
        return 0

    cdef inline int value(self, FlatTable flat, const Head* head, size_t column, Span* value) except -1:
        if value == NULL:
            return put_literal(&self.out, b"null")
        try:
            return put_maxwell_value(&self.out, &self.scratch, value[0], flat, column, self.null_zerodates)
        except MalformedError as error:
            return flat.raise_column_error(column, head, error)

    cdef int send(self, MaxwellTable flat, const Head* head, str id) except -1:
        """Emit the message. Its key is written after the value in the same buffer, and then cut off."""
        cdef Buffer* out = &self.out
        cdef size_t index, end = out.size
        put_bytes(out, flat.key_prefix)
        for index in range(flat.key.size()):
            put_separator(out)
            put_bytes(out, <bytes>flat.key_names[index])
            self.key_member(flat, head, flat.key[index])
            if self.array_keys:
                put_byte(out, c'}')
        if flat.key.empty() and not self.array_keys:
            put_bytes(out, b',"_uuid":' + quoted(uuid_of(id)))
        put_literal(out, b"]]" if self.array_keys else b"}")
        self.scratch.size = 0
        put_jackson(&self.scratch, span(out.data + end, out.size - end))
        key, out.size = contents(&self.scratch), end
        by = self.options.producer_partition_by
        if by == "primary_key" and not flat.key.empty():
            return self.emit(id, flat, key, None)
        return self.emit(id, flat, key, partition_key_of(by, flat.table.db, flat.table.name))

    cdef inline int key_member(self, MaxwellTable flat, const Head* head, size_t column) except -1:
        """Java's BigDecimal uses an exponent below 0.000001, as Python's Decimal does: `0E-10`, `1.2E-7`."""
        cdef Buffer* out = &self.out
        cdef size_t start = out.size
        self.value(flat, head, column, self.key_value(column))
        cdef size_t digits = start + (out.data[start] == c'-')
        if out.size - digits > 8 and not memcmp(out.data + digits, b"0.000000", 8):
            encoded = str(Decimal(part_of(out, start, out.size).decode()))
            out.size = start
            put_bytes(out, encoded.encode())
        return 0
