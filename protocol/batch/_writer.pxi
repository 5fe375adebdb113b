# Events back into a payload. Included by _events.pyx.

from libc.string cimport memmove

from collections.abc import Mapping

from tailrace.protocol.batch.definitions import column_for, reshaped

cdef dict OP_CODES = {name: code for code, name in enumerate(OPS)}


@cython.final
cdef class Added:
    """A column that handlers added. If it always holds what a removed column held, it is that column, renamed."""

    cdef object name
    cdef object sample
    cdef list sources

    cdef object column(self, Shape source):
        if self.sources and (self.sample is not None or len(self.sources) == 1):
            return source.table.columns[self.sources[0]]._replace(name=self.name)
        return column_for(self.name, self.sample)


@cython.final
cdef class Target:
    """A table of the payload that is being written, and where its columns lie in the rows' own bytes."""

    cdef uint64_t number
    cdef Shape source
    cdef object table
    cdef tuple names
    cdef vector[Declared] columns
    cdef vector[Py_ssize_t] places      # in the source's images, or -1
    cdef list added                     # the last columns
    cdef bint unchanged

    def __init__(self, number, Shape source, table, tuple added):
        cdef Added column
        self.number, self.source, self.table = number, source, table
        self.unchanged = source is not None and not added and table.columns == source.table.columns
        self.names = tuple([definition.name for definition in table.columns]) + added
        places = {} if source is None else {name: place for place, name in enumerate(source.names)}
        for definition in table.columns:
            self.columns.push_back(declared(definition))
        for name in self.names:
            self.places.push_back(places.pop(name, -1))
        self.added = []
        for name in added:
            column = Added()
            column.name, column.sources = name, list(places.values())
            self.added.append(column)
            self.columns.push_back(UNDECLARED)

    cdef bytes pack(self):
        if self.unchanged and self.table is self.source.table:
            return self.source.packed
        added = tuple([(<Added>column).column(self.source) for column in self.added])
        return self.table._replace(columns=self.table.columns + added).pack()


@cython.final
cdef class Writer:
    cdef Buffer out
    cdef Buffer head            # of the row in hand, from its type to its op
    cdef size_t open_head       # where the open ROWS record has the same fields
    cdef size_t open_head_size  # 0 if none is open
    cdef size_t open_count      # where it has its count of images
    cdef uint64_t next_ordinal
    cdef vector[Span] was
    cdef dict targets
    cdef dict by_names
    cdef Target last

    def __cinit__(self):
        self.targets, self.by_names = {}, {}

    def __dealloc__(self):
        release(&self.out)
        release(&self.head)

    cdef bytes payload(self):
        tables = [((<Target>target).number, (<Target>target).pack()) for target in self.targets.values()]
        cdef bytes opening = msgpack.packb(tables)
        cdef size_t size = len(opening)
        reserve(&self.out, size)
        memmove(self.out.data + size, self.out.data, self.out.size)
        memcpy(self.out.data, <const char*>opening, size)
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
        cdef Origin origin = row._origin
        op = row.op
        code = OP_CODES.get(op) if isinstance(op, str) else None
        if code is None:
            raise TailraceError(f"a row of {row.db}.{row.table} has an op other than {', '.join(OPS)}.")
        before = image_of(row, "before", row._before) if code == OP_UPDATE or code == OP_DELETE else None
        after = image_of(row, "after", row._after) if code != OP_DELETE else None
        cdef Target target = self.plain_target(row, origin, before, after)
        if target is None:
            before = origin.before() if before is ... else before
            after = origin.after() if after is ... else after
            target = self.edited_target(row, origin, before, after)
        cdef Span old = span(NULL, 0) if origin is None else origin.image(False)
        cdef Span new = span(NULL, 0) if origin is None else origin.image(True)
        needed = before if code == OP_DELETE else after
        if needed is None or (needed is ... and (old if code == OP_DELETE else new).at[0] == 0xC0):
            side = "before" if code == OP_DELETE else "after"
            raise TailraceError(f"a row of {row.db}.{row.table} has the op {op!r} but no `{side}` image; give it one.")
        self.open_record(row, origin, target, code)
        self.image(row, target, before, old, new, None if origin is None else origin.fixed_before)
        return self.image(row, target, after, new, old, None if origin is None else origin.fixed_after)

    cdef Target plain_target(self, row, Origin origin, before, after):
        """For a row whose table and columns are those that it came with; else None."""
        if origin is None:
            return None
        cdef Shape shape = origin.shape
        if row.definition is not shape.table or row.db is not shape.db or row.table is not shape.name:
            return None
        if not shape.names_all_of(before) or not shape.names_all_of(after):
            return None
        if self.last is None or self.last.source is not shape:
            self.last = self.target(shape, shape.table, ())
        return self.last

    cdef Target edited_target(self, row, Origin origin, before, after):
        cdef Shape shape = None if origin is None else origin.shape
        definition, db, table = row.definition, row.db, row.table
        if not isinstance(db, str) or not isinstance(table, str) or not isinstance(definition, Table):
            raise TailraceError("a row's db and table must each be a str, and its definition a Table.")
        logged = () if origin is None else origin.logged(self.was)
        present = tuple(after or ()) + tuple(before or ())
        own = None
        if shape is None or definition is not shape.table:
            own = tuple(definition.columns), tuple(definition.key)
        names = shape, own, db, table, logged, present
        target = self.by_names.get(names)
        if target is None:
            edited, added = reshaped(definition, db, table, frozenset(logged), present)
            target = self.by_names[names] = self.target(shape, edited, added)
        return target

    cdef Target target(self, Shape shape, table, tuple added):
        # Hashing a table is slow, and most rows have their shape's own.
        if shape is not None and not added and table == shape.table:
            table, key = shape.table, shape
        else:
            key = shape, table, added
        target = self.targets.get(key)
        if target is None:
            target = self.targets[key] = Target(len(self.targets), shape, table, added)
        return target

    cdef int open_record(self, row, Origin origin, Target target, int op) except -1:
        """Count the row into the open record if it is that record's next, and else start another."""
        cdef Buffer* out = &self.out
        cdef size_t end
        self.head.size = 0
        pack_head(&self.head, RECORD_ROWS, row)
        cdef uint64_t time = whole(row.time)
        cdef uint64_t second = origin.second if origin is not None and origin.time == time else time // 1000000
        pack_thread(&self.head, whole(row.thread_id), second, time, 0 if origin is None else origin.row)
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

    cdef int image(self, row, Target target, image, Span own, Span other, list fixed) except -1:
        """`own` is this image as it came; if the row had none, its values may have come from the `other`."""
        cdef Buffer* out = &self.out
        cdef size_t index, count = target.columns.size()
        cdef size_t first_added = count - len(target.added)
        cdef Py_ssize_t place, known = 0 if fixed is None else len(fixed)
        if image is None:
            return pack_nil(out)
        if image is ...:
            return put(out, own.at, left(&own))
        self.was.clear()
        if target.source is not None and not split_image(&own, len(target.source.names), self.was):
            split_image(&other, len(target.source.names), self.was)
        pack_array(out, count)
        for index in range(count):
            name = target.names[index]
            value = (<dict>image).get(name, MISSING)
            place = -1 if self.was.empty() else target.places[index]
            if value is MISSING:
                pack_ext(out, EXT_ABSENT, b"\0", 1)
                continue
            if 0 <= place < known and value is fixed[place] and value is not ...:
                put(out, self.was[place].at, left(&self.was[place]))
                continue
            try:
                if index >= first_added:
                    place = self.renamed_from(target.added[index - first_added], value)
                self.value(value, target.columns[index], place)
            except UnsupportedValueError as error:
                raise TailraceError(
                    f"cannot store column {name} of {row.db}.{row.table}: its value, of type {type(value).__name__}, "
                    f"{error}. Have the handler convert or remove it."
                ) from None
        return 0

    cdef Py_ssize_t renamed_from(self, Added column, value) except -2:
        """The place of a removed column that held this very value, and all the earlier ones; or -1."""
        cdef Span held
        cdef Py_ssize_t place
        if column.sample is None:
            column.sample = value
        if not column.sources or self.was.empty():
            return -1
        cdef list sources = []
        for place in column.sources:
            held = self.was[place]
            old = take_value(&held)
            if type(old) is type(value) and old == value:
                sources.append(place)
        column.sources = sources
        if not sources:
            return -1
        return sources[0]

    cdef inline int value(self, value, Declared column, Py_ssize_t place) except -1:
        """Write the value; if it encodes as the one at `place` would, write that one's own bytes."""
        cdef Buffer* out = &self.out
        cdef size_t start = out.size
        pack_value(out, value, column)
        if place < 0:
            return 0
        cdef size_t size = out.size - start
        cdef Span old = self.was[place]
        if (size == left(&old) and memcmp(out.data + start, old.at, size) == 0) or is_absent(old):
            return 0
        cdef bint same
        try:
            pack_value(out, take_value(&old), column)
            same = out.size - start == 2 * size and memcmp(out.data + start, out.data + start + size, size) == 0
        except UnsupportedValueError:
            same = False
        out.size = start if same else start + size
        return put(out, self.was[place].at, left(&self.was[place])) if same else 0


cdef object MISSING = object()


cdef inline object image_of(row, str side, image):
    if image is None or image is ... or type(image) is dict:
        return image
    if isinstance(image, Mapping):
        return dict(image.items())
    raise TailraceError(f"`{side}` in a row of {row.db}.{row.table} is a {type(image).__name__}, not a dict or None.")


cdef inline uint64_t whole(number) except? 0xFFFFFFFFFFFFFFFF:
    cdef int overflow = 0
    cdef int64_t result = PyLong_AsLongLongAndOverflow(number, &overflow) if isinstance(number, int) else -1
    if result < 0:
        raise TailraceError("an event's time, pos, server_id and thread_id must each be an int from 0 to 2**63 - 1.")
    return result


cdef inline int pack_name(Buffer* out, name) except -1:
    if name is None:
        return pack_nil(out)
    if not isinstance(name, str):
        raise TailraceError("an event's tx and file must each be a str or None.")
    return pack_text(out, name)


cdef int pack_head(Buffer* out, int kind, event) except -1:
    cdef uint64_t time = whole(event.time)
    if time >= END_OF_TIME:
        raise TailraceError("an event's time is after the year 9999; it counts microseconds since 1970.")
    pack_uint(out, kind)
    pack_name(out, event.tx)
    pack_uint(out, time)
    pack_name(out, event.file)
    pack_uint(out, whole(event.pos))
    return pack_uint(out, whole(event.server_id))


cpdef object ordinal_of(name, tx):
    """What a record holds for this id: the ordinal if it is `{tx}:{ordinal}`, and else the id itself."""
    if not isinstance(name, str):
        raise TailraceError("an event's id must be a str or None.")
    head, _, digits = name.rpartition(":")
    if head == tx and len(digits) < 19 and digits.isdecimal() and f"{tx}:{int(digits)}" == name:
        return int(digits)
    return name


def write(list events, type row_type, record_of):
    cdef Writer writer = Writer()
    try:
        for event in events:
            if isinstance(event, row_type):
                writer.row(event)
            else:
                kind, rest = record_of(event)
                writer.other(event, kind, rest)
        return writer.payload()
    except (UnsupportedValueError, UnicodeEncodeError):
        raise TailraceError("an event's name, id or SQL holds a lone surrogate, which UTF-8 has no form for.") from None
