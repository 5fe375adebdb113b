# What is computed once for each table, a row's encoded images, and its key.

import json

from tailrace.protocol.formats.debezium.avro import branch_of

cdef enum:
    MAX_PREFIXES = 256


@cython.final
cdef class DebeziumTable(FormatTable):
    cdef object schemas     # a TableSchemas
    cdef object outbox      # an OutboxTable or None
    cdef vector[Field] fields
    cdef bytes db, name
    cdef bytes partition_key
    cdef bytes declared     # the forms of an image in which every value fits
    cdef bint has_custom_key
    cdef bytes key_only     # for each column, whether values omit it; None if they omit none
    cdef Py_ssize_t route_by
    cdef dict prefixes
    cdef dict key_suffixes  # by topic, or None without routers
    cdef bytes usual_key_prefix, usual_value_prefix

    def __init__(self, describe, bytes packed):
        FormatTable.__init__(self, packed)
        table = self.table
        try:
            self.schemas = schemas = describe(table)
            self.db, self.name = table.db.encode(), table.name.encode()
        except (TypeError, AttributeError, ValueError):
            malformed("a batch holds a table definition that cannot be read")
        self.names = [quoted(name) + b":" for name in schemas.names]
        self.outbox = schemas.outbox
        for field in schemas.fields:
            self.fields.push_back(field_for(field, schemas.settings.values.is_avro and self.outbox is None))
        self.has_custom_key = bool(schemas.custom_key)
        if self.has_custom_key:
            self.key = schemas.custom_key
        self.key_only = bytes(schemas.key_only) if any(schemas.key_only) else None
        self.route_by, self.prefixes = schemas.route_by, {}
        self.key_suffixes = {} if schemas.has_routers else None
        self.partition_key = quoted(table.db) + quoted(table.name)
        self.declared = bytes([FORM_DECLARED]) * len(table.columns)

    cdef bytes schema_prefix(self, str topic, bytes before, bytes after):
        """Return what precedes a value whose images have these forms or, if `before` is None, a key."""
        found = self.prefixes.get((topic, before, after))
        if found is None:
            if len(self.prefixes) >= MAX_PREFIXES:
                self.prefixes.clear()
            if before is None:
                found = self.schemas.key_prefix(topic, self.key, after)
            else:
                found = self.schemas.value_prefix(topic, before, after)
            self.prefixes[topic, before, after] = found
        return found

    cdef bytes value_prefix(self, str topic, RowImage before, RowImage after):
        if topic is None and not before.has_fallback and not after.has_fallback:
            if self.usual_value_prefix is None:
                self.usual_value_prefix = self.schema_prefix(None, self.declared, self.declared)
            return self.usual_value_prefix
        forms = (before if before.present else after).forms_or(self.declared)
        return self.schema_prefix(topic, forms, after.forms_or(self.declared) if after.present else forms)

    cdef bytes key_prefix(self, str topic, vector[uint8_t]& forms):
        if topic is None and not memcmp(forms.data(), <const char*>self.declared, min(forms.size(), self.count)):
            if self.usual_key_prefix is None:
                self.usual_key_prefix = self.schema_prefix(None, None, forms.data()[:forms.size()])
            return self.usual_key_prefix
        return self.schema_prefix(topic, None, forms.data()[:forms.size()])

    cdef bytes key_suffix(self, str topic):
        found = self.key_suffixes.get(topic)
        if found is None:
            if len(self.key_suffixes) >= MAX_PREFIXES:
                self.key_suffixes.clear()
            found = self.key_suffixes[topic] = self.schemas.key_suffix(topic, self.key)
        return found


cdef Field field_for(field, bint is_avro):
    return Field(field.form, field.size, branch_of(field.schema), is_avro)


def default_of(connect_field, bytes packed not None):
    cdef Buffer out
    cdef Field field = field_for(connect_field, False)
    cdef Span source = span_of(packed)
    try:
        return json.loads(contents(&out)) if put_value(&out, &field, &source, False) == FORM_DECLARED else None
    except MalformedError:  # such as a number beyond a double's range
        return None


def java_double(double number):
    cdef Buffer out
    put_java_number(&out, number, False)
    return contents(&out)


cdef struct Member:
    const uint8_t* packed   # the value in the batch
    size_t start            # its place in the image's text
    size_t end


@cython.final
cdef class RowImage:
    cdef bint present
    cdef bint has_fallback  # some value is not in its column's form
    cdef bint is_read
    cdef Buffer text        # in JSON, it has no braces, and a comma follows each member
    cdef const uint8_t* packed_end
    cdef bytes key_only
    cdef vector[uint8_t] forms
    cdef vector[Member] members

    cdef int read(self, Span* source, DebeziumTable mapped, const Head* head, bint is_read) except -1:
        cdef Buffer* out = &self.text
        cdef size_t index = 0, count = mapped.fields.size()
        cdef Member* member
        cdef const Field* field
        cdef int form
        out.size = 0
        self.has_fallback, self.is_read, self.key_only = False, is_read, mapped.key_only
        self.present = open_image(source, count)
        if not self.present:
            return 0
        self.forms.resize(count)
        self.members.resize(count)
        try:
            for index in range(count):
                member, field = &self.members[index], &mapped.fields[index]
                member.packed, member.start = source.at, out.size
                if not field.is_avro:
                    put_bytes(out, <bytes>mapped.names[index])
                form = put_value(out, field, source, is_read)
                self.forms[index] = form
                self.has_fallback |= form != FORM_DECLARED
                member.end = out.size
                if form == FORM_ABSENT:
                    out.size = member.start
                elif not field.is_avro:
                    put_byte(out, c',')
        except MalformedError as error:
            mapped.raise_column_error(index, head, error)
        self.packed_end = source.at
        return 0

    cdef inline bint has(self, size_t index) noexcept:
        return self.present and self.forms[index] != FORM_ABSENT

    cdef inline Span member(self, size_t index) noexcept:
        return span(self.text.data + self.members[index].start, self.members[index].end - self.members[index].start)

    cdef inline Span packed(self, size_t index) noexcept:
        return span(self.members[index].packed, self.packed_end - self.members[index].packed)

    cdef bint is_complete(self) noexcept:
        cdef size_t index
        for index in range(self.forms.size()):
            if not self.has(index):
                return False
        return True

    cdef int fill_in(self, RowImage before, bint is_avro) except -1:
        """Take the columns that this after image lacks from `before`, if that has them. They have not changed."""
        cdef Buffer text
        cdef RowImage image
        cdef Span member
        cdef size_t index
        for index in range(self.forms.size()):
            image = self if self.has(index) else before
            if image.has(index):
                member = image.member(index)
                self.forms[index] = image.forms[index]
                self.members[index] = Member(image.members[index].packed, text.size, text.size + left(&member))
                put(&text, member.at, left(&member))
                emit_syntax(&text, is_avro, b",")
        self.text.size = 0
        return put(&self.text, text.data, text.size)

    cdef bytes forms_or(self, bytes declared):
        return self.forms.data()[:self.forms.size()] if self.has_fallback else declared


cdef inline int put_image(Buffer* out, bint is_avro, int branch, RowImage image) except -1:
    if not image.present:
        return emit_null(out, is_avro, branch)
    if is_avro:
        emit_branch(out, is_avro, branch)
        return put_columns(out, is_avro, image)
    put_byte(out, c'{')
    cdef size_t start = out.size
    put_columns(out, is_avro, image)
    out.size -= out.size > start
    return put_byte(out, c'}')


cdef inline int put_columns(Buffer* out, bint is_avro, RowImage image) except -1:
    """Write the members that a value shows. In JSON, a comma follows each."""
    cdef size_t index
    cdef Span member
    if image.key_only is None:
        return put(out, image.text.data, image.text.size)
    for index in range(image.forms.size()):
        if image.has(index) and not (<const char*>image.key_only)[index]:
            member = image.member(index)
            put(out, member.at, left(&member))
            emit_syntax(out, is_avro, b",")
    return 0


cdef bint changes_key(DebeziumTable mapped, RowImage before, RowImage after) noexcept:
    cdef size_t index
    cdef Span old, new
    for index in mapped.key:
        if before.has(index) and after.has(index):
            old, new = before.member(index), after.member(index)
            if before.forms[index] != after.forms[index] and mapped.fields[index].is_avro:
                return True
            if left(&old) != left(&new) or memcmp(old.at, new.at, left(&old)):
                return True
    return False


@cython.final
cdef class KeyWriter:
    """Encodes a key's columns again, since keys and values may differ in their encoding."""

    cdef bint is_avro, has_schema, is_routed
    cdef Buffer out, value
    cdef vector[uint8_t] forms

    def __init__(self, bint is_avro, bint has_schema, bint is_routed=False):
        self.is_avro, self.has_schema, self.is_routed = is_avro, has_schema, is_routed

    cdef bytes key(self, DebeziumTable mapped, str topic, RowImage first, RowImage second):
        """Return the key, or None if there is none. Each column comes from `first`, or else from `second`."""
        cdef size_t index
        cdef bint is_empty = True
        cdef RowImage image
        self.out.size = 0
        self.forms.clear()
        for index in mapped.key:
            image = first if first.has(index) else second
            self.forms.push_back(self.put_column(mapped, image, index) if image.has(index) else FORM_ABSENT)
            is_empty &= not image.has(index)
        if is_empty:
            return None
        if self.is_routed and mapped.key_suffixes is not None:
            put_bytes(&self.out, mapped.key_suffix(topic))
        if not self.is_avro:
            put(&self.out, b"}}", 1 + self.has_schema)
        return mapped.key_prefix(topic, self.forms) + contents(&self.out) if self.has_schema else contents(&self.out)

    cdef int put_column(self, DebeziumTable mapped, RowImage image, size_t index) except -1:
        cdef Field field = mapped.fields[index]
        cdef Span source = image.packed(index)
        field.is_avro = self.is_avro
        if self.is_avro:
            return put_value(&self.out, &field, &source, image.is_read)
        self.value.size = 0
        cdef int taken = put_value(&self.value, &field, &source, image.is_read)
        cdef uint8_t form = field.form if taken >= FORM_DECLARED else taken
        put_byte(&self.out, c',' if self.out.size else c'{')
        put_jackson(&self.out, span_of(<bytes>mapped.names[index]))
        if (form != FORM_FLOAT and form != FORM_DOUBLE and form != FORM_DECIMAL_DOUBLE) or self.value.data[0] == c'n':
            put_jackson(&self.out, span(self.value.data, self.value.size))
            return taken
        put_byte(&self.value, 0)
        cdef double number = PyOS_string_to_double(<const char*>self.value.data, NULL, NULL)
        # A float's digits are also the fewest for the double that they give, so its width matters only when it is tiny.
        put_java_number(&self.out, number, form == FORM_FLOAT and fabs(number) < 1e-40)
        return taken
