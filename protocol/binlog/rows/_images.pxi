# Packs a rows event's images as msgpack arrays.

CONTINUE_HINT = "Then continue from a later position, which loses the changes in between, or snapshot the table again."


cdef int take_image(Span* rows, const RowsFormat* format, int image, Value* values) except -1:
    """Find each column's value in the next image."""
    cdef const uint8_t* diffs
    take_diff_bits(rows, format, image, &diffs)
    cdef const uint8_t* nulls = take(rows, format.null_bytes[image])
    cdef size_t index, held = 0, json_index = 0
    cdef bint is_diff
    for index in range(format.count):
        is_diff = False
        if diffs != NULL and format.columns[2 * index] & SIZE_JSON:
            is_diff = bit_at(diffs, json_index)
            json_index += 1
        if not bit_at(format.present[image], index):
            values[index].state = VALUE_ABSENT
            continue
        if bit_at(nulls, held):
            values[index].state = VALUE_NULL
        else:
            values[index].state = VALUE_DIFF if is_diff else VALUE_WHOLE
            take_value(rows, format, index, &values[index].data)
        held += 1
    return 0


cdef int pack_compressed(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    cdef bytes plain = mariadb_types.uncompress(bytes_of(value))
    return column.pack(out, span_of(plain), column, scratch)


cdef int pack_image(Buffer* out, RowPlan plan, const Value* values, const Value* before, Buffer* scratch) except -1:
    """`values` is NULL for an image that the row lacks. Only an update's second image has diffs, against `before`."""
    cdef size_t index
    cdef const ColumnPlan* column
    cdef uint8_t zero = 0
    if values == NULL:
        return pack_nil(out)
    pack_array(out, plan.count)
    for index in range(plan.count):
        column = &plan.columns[index]
        if values[index].state == VALUE_WHOLE:
            if column.compressed:
                pack_compressed(out, values[index].data, column, scratch)
            else:
                column.pack(out, values[index].data, column, scratch)
        elif values[index].state == VALUE_NULL:
            pack_nil(out)
        elif values[index].state == VALUE_ABSENT:
            pack_ext(out, EXT_ABSENT, &zero, 1)
        elif before != NULL and before[index].state == VALUE_WHOLE:
            pack_changed_json(out, before[index].data, values[index].data, column, scratch)
        else:
            raise TailraceError(
                f"the binlog has a partial update of the JSON column {plan.table.columns[index].name!r}, but not the "
                "document that it changes.",
                code="binlog.partial_json",
                hint=f"On the server, set binlog_row_image=FULL or binlog_row_value_options=''. {CONTINUE_HINT}",
            )
    return 0


cdef int is_current(const Value* row_end) except -1:
    """A current system-versioned row ends at the greatest TIMESTAMP, which has 31 or 32 bits by server version."""
    if row_end.state == VALUE_WHOLE and left(&row_end.data) == 8:  # Versioned by transaction: the greatest BIGINT.
        return big_endian(row_end.data.at, 8) == 0xFFFFFFFFFFFFFFFFULL
    if row_end.state != VALUE_WHOLE or left(&row_end.data) != 7:
        raise TailraceError(
            "the binlog does not say whether a row of this system-versioned table is current or historical.",
            code="binlog.partial_versioned_row",
            hint=f"On the server, set binlog_row_image=FULL. {CONTINUE_HINT}",
        )
    return big_endian(row_end.data.at, 4) | 0x80000000U == 0xFFFFFFFFU and big_endian(row_end.data.at + 4, 3) == 999999
