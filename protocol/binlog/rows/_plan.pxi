# Chooses the function that packs each column of a table.

cdef PackValue[256] PACK_BY_TYPE
PACK_BY_TYPE[FieldType.YEAR] = pack_year
PACK_BY_TYPE[FieldType.BIT] = pack_bit
PACK_BY_TYPE[FieldType.FLOAT] = pack_float
PACK_BY_TYPE[FieldType.DOUBLE] = pack_double
PACK_BY_TYPE[FieldType.NEWDECIMAL] = pack_decimal
PACK_BY_TYPE[FieldType.DATE] = pack_date
PACK_BY_TYPE[FieldType.DATETIME2] = pack_datetime
PACK_BY_TYPE[FieldType.TIMESTAMP2] = pack_timestamp
PACK_BY_TYPE[FieldType.TIME2] = pack_time
PACK_BY_TYPE[FieldType.DATETIME] = pack_old_datetime
PACK_BY_TYPE[FieldType.TIMESTAMP] = pack_old_timestamp
PACK_BY_TYPE[FieldType.TIME] = pack_old_time
PACK_BY_TYPE[FieldType.ENUM] = pack_enum
PACK_BY_TYPE[FieldType.SET] = pack_set
PACK_BY_TYPE[FieldType.JSON] = pack_json
PACK_BY_TYPE[FieldType.GEOMETRY] = pack_geometry
PACK_BY_TYPE[FieldType.VECTOR] = pack_vector

cdef PackValue[256] PACK_RESULT_BY_TYPE
PACK_RESULT_BY_TYPE[FieldType.YEAR] = pack_unsigned
PACK_RESULT_BY_TYPE[FieldType.BIT] = pack_result_bit
PACK_RESULT_BY_TYPE[FieldType.NEWDECIMAL] = pack_result_decimal
PACK_RESULT_BY_TYPE[FieldType.DATE] = pack_result_date
PACK_RESULT_BY_TYPE[FieldType.DATETIME] = pack_result_datetime
PACK_RESULT_BY_TYPE[FieldType.TIMESTAMP] = pack_result_timestamp
PACK_RESULT_BY_TYPE[FieldType.TIME] = pack_result_time
PACK_RESULT_BY_TYPE[FieldType.JSON] = pack_result_json


cdef object choose_packer(ColumnPlan* planned, kind, column):
    """Set the column's function, and return its `detail`."""
    if PACK_BY_TYPE[<uint8_t>kind] != NULL:
        planned.pack = PACK_BY_TYPE[<uint8_t>kind]
        return tuple([msgpack.packb(label) for label in column.labels])
    if kind in INTEGERS:
        planned.pack = pack_unsigned if column.unsigned else pack_signed
        return None
    if column.type in mariadb_types.AS_TEXT:
        planned.pack = pack_converted
        return mariadb_types.AS_TEXT[column.type]
    if column.charset in (None, "binary"):
        planned.pack = pack_padded_bytes if kind is FieldType.STRING else pack_bytes
        return None
    if charsets.describe(column.charset).codec == "utf_8":
        planned.pack = pack_utf8
    else:
        planned.pack = pack_extended_ascii if charsets.extends_ascii(column.charset) else pack_converted
    return charsets.decoder(column.charset)


cdef PackValue key_packer(PackValue pack, kind, column) except NULL:
    if kind in (FieldType.ENUM, FieldType.SET):
        return pack_unsigned
    return pack if column.charset in (None, "binary") or column.type in mariadb_types.AS_TEXT else pack_bytes


cdef class RowPlan:
    cdef readonly object table
    cdef bytes packed_table
    cdef bytes value_sizes
    cdef vector[ColumnPlan] columns
    cdef size_t count       # of the columns that users see; the binlog's hidden ones follow
    cdef bint versioned
    cdef size_t row_end
    cdef list details
    cdef bint is_result     # the rows come from a result set, not from the binlog
    cdef tuple key          # the indexes of the key's columns

    def __cinit__(self, layout):
        self.table = layout.table
        self.packed_table = layout.table.pack()
        self.value_sizes = layout.value_sizes()
        self.count = len(layout.table.columns)
        self.versioned = layout.row_end is not None
        self.row_end = layout.row_end or 0
        self.details = []
        self.is_result = not layout.fields
        fields = layout.fields or [result_field(column) for column in layout.table.columns]
        names = [column.name for column in layout.table.columns]
        self.key = tuple([names.index(name) for name in layout.table.key])
        if self.count > <size_t>len(fields) or self.row_end >= <size_t>len(fields):
            malformed("a table's layout has fewer fields than columns")
        self.columns.resize(self.count)
        cdef ColumnPlan* planned = self.columns.data()
        for column, (kind, size, scale) in zip(layout.table.columns, fields):
            planned.size, planned.scale = <uint16_t>size, <uint8_t>scale
            planned.compressed = kind in (FieldType.VARCHAR_COMPRESSED, FieldType.BLOB_COMPRESSED)
            detail = choose_packer(planned, kind, column)
            if column.name in layout.table.key:
                detail = text_keys.watched(detail, layout.table, column)
            if self.is_result and column.type in mariadb_types.AS_TEXT:
                planned.pack = pack_result_address
            elif self.is_result and PACK_RESULT_BY_TYPE[<uint8_t>kind] != NULL:
                planned.pack = PACK_RESULT_BY_TYPE[<uint8_t>kind]
            planned.pack_key = key_packer(planned.pack, kind, column)
            self.details.append(detail)
            planned.detail = <PyObject*>detail
            planned += 1
