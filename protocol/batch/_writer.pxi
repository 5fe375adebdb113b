# Packs events into a payload.

from collections.abc import Mapping

from tailrace.protocol.batch.definitions import InvalidEventError, apply_column_edits, column_for

cdef dict OP_CODES = {name: code for code, name in enumerate(OPS)}


@cython.final
cdef class AddedColumn:
    """A column that handlers added. If it always holds what a removed column held, it counts as a rename."""

    cdef object name
    cdef object sample
    cdef list sources

    cdef object column(self, RowDecoder source):
        if self.sources and (self.sample is not None or len(self.sources) == 1):
            return source.table.columns[self.sources[0]]._replace(name=self.name)
        return column_for(self.name, self.sample)


@cython.final
cdef class OutputTable:
    """A table of the payload that is being written, with the index of each column in the rows' original bytes."""

    cdef uint64_t number
    cdef RowDecoder source
    cdef object table
    cdef tuple names
    cdef vector[DeclaredType] columns
    cdef vector[Py_ssize_t] slots       # in the source's images, or -1
    cdef list added                     # these columns come last
    cdef bint unchanged

    def __init__(self, number, RowDecoder source, table, tuple added):
        cdef AddedColumn column
        self.number, self.source, self.table = number, source, table
        self.unchanged = source is not None and not added and table.columns == source.table.columns
        self.names = tuple([definition.name for definition in table.columns]) + added
        slots = {} if source is None else {name: slot for slot, name in enumerate(source.names)}
        for definition in table.columns:
            self.columns.push_back(declared_type(definition))
        for name in self.names:
            self.slots.push_back(slots.pop(name, -1))
        self.added = []
        for name in added:
            column = AddedColumn()
            column.name, column.sources = name, list(slots.values())
            self.added.append(column)
            self.columns.push_back(UNDECLARED)

    cdef bytes pack(self):
        if self.unchanged and self.table is self.source.table:
            return self.source.packed
        added = tuple([(<AddedColumn>column).column(self.source) for column in self.added])
        return self.table._replace(columns=self.table.columns + added).pack()


@cython.final
cdef class PayloadWriter:
    """Writes one payload. Consecutive rows share a ROWS record where their other fields allow it."""

    cdef Buffer out
    cdef Buffer head            # the current row's fields, from its type to its op
    cdef size_t open_head       # where the open ROWS record has the same fields
    cdef size_t open_head_size  # 0 if none is open
    cdef size_t open_count      # where it has its count of images
    cdef uint64_t next_ordinal
    cdef vector[Span] originals
    cdef dict targets
    cdef dict by_names
    cdef OutputTable last

    def __cinit__(self):
        self.targets, self.by_names = {}, {}

    cdef bytes payload(self):
        tables = [((<OutputTable>target).number, (<OutputTable>target).pack()) for target in self.targets.values()]
        cdef bytes prefix = msgpack.packb(tables)
        cdef size_t size = len(prefix)
        reserve(&self.out, size)
        memmove(self.out.data + size, self.out.data, self.out.size)
        memcpy(self.out.data, <const char*>prefix, size)
        self.out.size += size
        return take_contents(&self.out)

    cdef int other(self, event, int kind, tuple rest) except -1:
        self.open_head_size = 0
        pack_array(&self.out, 6 + len(rest))
        pack_head(&self.out, kind, event)
        for field in rest:
            if field is None or type(field) is int:
                pack_value(&self.out, field, UNDECLARED)
            else:
                put_bytes(&self.out, msgpack.packb(field))
        return 0

    cdef int row(self, row) except -1:
        cdef PackedRow origin = row._origin
        op = row.op
        code = OP_CODES.get(op) if isinstance(op, str) else None
        if code is None:
            raise InvalidEventError(f"a row of {row.db}.{row.table} has an op other than {', '.join(OPS)}.")
        before = image_of(row, "before", row._before) if code == OP_UPDATE or code == OP_DELETE else None
        after = image_of(row, "after", row._after) if code != OP_DELETE else None
        cdef OutputTable target = self.unedited_table(row, origin, before, after)
        if target is None:
            before = origin.before() if before is ... else before
            after = origin.after() if after is ... else after
            target = self.edited_table(row, origin, before, after)
        cdef Span old = span(NULL, 0) if origin is None else origin.image(False)
        cdef Span new = span(NULL, 0) if origin is None else origin.image(True)
        needed = before if code == OP_DELETE else after
        if needed is None or (needed is ... and (old if code == OP_DELETE else new).at[0] == 0xC0):
            side = "before" if code == OP_DELETE else "after"
            message = f"a row of {row.db}.{row.table} has the op {op!r} but no `{side}` image."
            raise InvalidEventError(message, hint=f"Have the handler set the row's `{side}`.")
        self.open_record(row, origin, target, code)
        self.image(row, target, before, old, new, None if origin is None else origin.old_before)
        return self.image(row, target, after, new, old, None if origin is None else origin.old_after)

    cdef OutputTable unedited_table(self, row, PackedRow origin, before, after):
        """Return the table of a row that still has its original table and columns, or else None."""
        if origin is None:
            return None
        cdef RowDecoder decoder = origin.decoder
        if row.definition is not decoder.table or row.db is not decoder.db or row.table is not decoder.name:
            return None
        if not decoder.has_same_columns(before) or not decoder.has_same_columns(after):
            return None
        if self.last is None or self.last.source is not decoder:
            self.last = self.target(decoder, decoder.table, ())
        return self.last

    cdef OutputTable edited_table(self, row, PackedRow origin, before, after):
        cdef RowDecoder decoder = None if origin is None else origin.decoder
        definition, db, table = row.definition, row.db, row.table
        if not isinstance(db, str) or not isinstance(table, str) or not isinstance(definition, Table):
            raise InvalidEventError("a row's db and table must each be a str, and its definition a Table.")
        logged = () if origin is None else origin.logged(self.originals)
        present = tuple(after or ()) + tuple(before or ())
        own = None
        if decoder is None or definition is not decoder.table:
            own = tuple(definition.columns), tuple(definition.key)
        names = decoder, own, db, table, logged, present
        target = self.by_names.get(names)
        if target is None:
            edited, added = apply_column_edits(definition, db, table, frozenset(logged), present)
            target = self.by_names[names] = self.target(decoder, edited, added)
        return target

    cdef OutputTable target(self, RowDecoder decoder, table, tuple added):
        # Hashing a table is slow, and most rows keep their original one.
        if decoder is not None and not added and table == decoder.table:
            table, key = decoder.table, decoder
        else:
            key = decoder, table, added
        target = self.targets.get(key)
        if target is None:
            target = self.targets[key] = OutputTable(len(self.targets), decoder, table, added)
        return target

    cdef int open_record(self, row, PackedRow origin, OutputTable target, int op) except -1:
        """Add the row to the open record if it is that record's next row. Otherwise start a new record."""
        cdef Buffer* out = &self.out
        cdef size_t end
        self.head.size = 0
        pack_head(&self.head, RECORD_ROWS, row)
        cdef uint64_t time = checked_uint(row.time)
        cdef uint64_t second = origin.second if origin is not None and origin.time == time else time // 1000000
        pack_thread(&self.head, checked_uint(row.thread_id), second, time, 0 if origin is None else origin.row)
        pack_uint(&self.head, target.number)
        pack_uint(&self.head, op)
        if row._id is ... and origin.name is None and row.tx is origin.tx:
            ordinal = origin.ordinal
        else:
            ordinal = ordinal_of(row.id, row.tx)
        cdef bint numbered = not isinstance(ordinal, str)
        if (
            numbered
            and self.open_head_size == self.head.size
            and self.next_ordinal == <uint64_t>ordinal
            and memcmp(out.data + self.open_head, self.head.data, self.head.size) == 0
        ):
            reserve(out, 16)
            end, out.size = out.size, self.open_count
            pack_tagged(out, 0xDD, big_endian(out.data + self.open_count + 1, 4) + 2, 4)
            out.size = end
            self.next_ordinal += 1
            return 0
        pack_array(out, 11)
        self.open_head, self.open_head_size = out.size, self.head.size if numbered else 0
        put(out, self.head.data, self.head.size)
        pack_value(out, ordinal, UNDECLARED)
        self.next_ordinal = ordinal + 1 if numbered else 0
        self.open_count = out.size
        return pack_tagged(out, 0xDD, 2, 4)

    cdef int image(self, row, OutputTable target, image, Span own, Span other, list immutable) except -1:
        """Pack an image. `own` is its original bytes. If the row had none, its values may come from `other`."""
        cdef Buffer* out = &self.out
        cdef size_t index, count = target.columns.size()
        cdef size_t first_added = count - len(target.added)
        cdef Py_ssize_t slot, known = 0 if immutable is None else len(immutable)
        if image is None:
            return pack_nil(out)
        if image is ...:
            return put(out, own.at, left(&own))
        self.originals.clear()
        if target.source is not None and not split_image(&own, len(target.source.names), self.originals):
            split_image(&other, len(target.source.names), self.originals)
        pack_array(out, count)
        for index in range(count):
            name = target.names[index]
            value = (<dict>image).get(name, MISSING)
            slot = -1 if self.originals.empty() else target.slots[index]
            if value is MISSING:
                pack_ext(out, EXT_ABSENT, b"\0", 1)
                continue
            if 0 <= slot < known and value is immutable[slot] and value is not ...:
                put(out, self.originals[slot].at, left(&self.originals[slot]))
                continue
            try:
                if index >= first_added:
                    slot = self.renamed_from(target.added[index - first_added], value)
                self.value(value, target.columns[index], slot)
            except UnsupportedValueError as error:
                raise InvalidEventError(
                    f"cannot store column {name} of {row.db}.{row.table}: its value, of type {type(value).__name__}, "
                    f"{error}.", code="handler.unsupported_value", hint="Have the handler convert or remove it."
                ) from None
        return 0

    cdef Py_ssize_t renamed_from(self, AddedColumn column, value) except -2:
        """Return the index of a removed column that held this value and all the earlier ones, or -1."""
        cdef Span held
        cdef Py_ssize_t slot
        if column.sample is None:
            column.sample = value
        if not column.sources or self.originals.empty():
            return -1
        cdef list sources = []
        for slot in column.sources:
            held = self.originals[slot]
            old = take_value(&held)
            if type(old) is type(value) and old == value:
                sources.append(slot)
        column.sources = sources
        return sources[0] if sources else -1

    cdef inline int value(self, value, DeclaredType column, Py_ssize_t slot) except -1:
        """Pack the value. If it packs like the original at `slot`, keep the original's bytes."""
        cdef Buffer* out = &self.out
        cdef size_t start = out.size
        pack_value(out, value, column)
        if slot < 0:
            return 0
        cdef size_t size = out.size - start
        cdef Span old = self.originals[slot]
        if (size == left(&old) and memcmp(out.data + start, old.at, size) == 0) or is_absent(old):
            return 0
        cdef bint same
        try:
            pack_value(out, take_value(&old), column)
            same = out.size - start == 2 * size and memcmp(out.data + start, out.data + start + size, size) == 0
        except UnsupportedValueError:
            same = False
        out.size = start if same else start + size
        return put(out, self.originals[slot].at, left(&self.originals[slot])) if same else 0


cdef object MISSING = object()


cdef inline object image_of(row, str side, image):
    if image is None or image is ... or type(image) is dict:
        return image
    if isinstance(image, Mapping):
        return dict(image.items())
    raise InvalidEventError(f"`{side}` in a row of {row.db}.{row.table} is a {type(image).__name__}, not a dict.")


cdef inline uint64_t checked_uint(number) except? 0xFFFFFFFFFFFFFFFF:
    cdef int overflow = 0
    cdef int64_t result = PyLong_AsLongLongAndOverflow(number, &overflow) if isinstance(number, int) else -1
    if result < 0:
        raise InvalidEventError("an event's time, pos, server_id and thread_id must be ints from 0 to 2**63 - 1.")
    return result


cdef inline int pack_name(Buffer* out, name) except -1:
    if name is None:
        return pack_nil(out)
    if not isinstance(name, str):
        raise InvalidEventError("an event's tx and file must each be a str or None.")
    return pack_text(out, name)


cdef int pack_head(Buffer* out, int kind, event) except -1:
    cdef uint64_t time = checked_uint(event.time)
    if time >= END_OF_TIME:
        raise InvalidEventError("an event's time is after the year 9999; it counts microseconds since 1970.")
    pack_uint(out, kind)
    pack_name(out, event.tx)
    pack_uint(out, time)
    pack_name(out, event.file)
    pack_uint(out, checked_uint(event.pos))
    return pack_uint(out, checked_uint(event.server_id))


cpdef object ordinal_of(name, tx):
    if not isinstance(name, str):
        raise InvalidEventError("an event's id must be a str or None.")
    head, _, digits = name.rpartition(":")
    if head == tx and len(digits) < 19 and digits.isdecimal() and f"{tx}:{int(digits)}" == name:
        return int(digits)
    return name


def write(list events, type row_type, record_of):
    cdef PayloadWriter writer = PayloadWriter()
    try:
        for event in events:
            if isinstance(event, row_type):
                writer.row(event)
            else:
                kind, rest = record_of(event)
                writer.other(event, kind, rest)
        return writer.payload()
    except (UnsupportedValueError, UnicodeEncodeError):
        raise InvalidEventError("an event's name, id or SQL holds a lone surrogate, which UTF-8 forbids.") from None
