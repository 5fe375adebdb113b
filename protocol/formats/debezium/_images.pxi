# What is computed once for each table, and a row's images as JSON text.

import json
import re

from tailrace.protocol.formats.debezium.defaults import packed_default
from tailrace.protocol.formats.debezium.schemas import field_of, field_schemas, key_prefix, value_prefix

cdef enum:
    MAX_PREFIXES = 64

cdef object FLOAT_DEFAULT = re.compile(rb'(?<="default":)-?[0-9]+[.e][-+e0-9]+')


@cython.final
cdef class DebeziumTable(FormatTable):
    cdef object settings
    cdef vector[Field] fields
    cdef bytes db, name
    cdef bytes declared     # the forms of an image in which every value fits
    cdef list schemas
    cdef dict prefixes

    def __init__(self, settings, bytes packed):
        FormatTable.__init__(self, packed)
        table = self.table
        self.settings, self.schemas, self.prefixes = settings, [], {}
        self.db, self.name = quoted(table.db), quoted(table.name)
        self.declared = bytes([FORM_DECLARED]) * len(table.columns)
        try:
            for column in table.columns:
                form, size, schema = field_of(column, settings)
                self.fields.push_back(Field(form, size, schema["optional"]))
                default = default_of(&self.fields.back(), packed_default(column)) if settings.schemas else None
                self.schemas.append(schema if default is None else schema | {"default": default})
        except (TypeError, AttributeError):
            malformed("a batch holds a table definition that cannot be read")

    cdef bytes schema_prefix(self, bytes before, bytes after):
        """Return the schema prefix for a value whose images have these forms or, if `before` is None, for a key."""
        found = self.prefixes.get((before, after))
        if found is None:
            if len(self.prefixes) >= MAX_PREFIXES:
                self.prefixes.clear()
            if before is None:
                members = field_schemas(self.table, self.schemas, zip(self.key, after))
                found = jackson_text(key_prefix(self.settings.prefix, self.table, members))
                found = FLOAT_DEFAULT.sub(java_default, found)
            else:
                both = [field_schemas(self.table, self.schemas, enumerate(each)) for each in (before, after)]
                found = value_prefix(self.settings.prefix, self.table, *both)
            self.prefixes[before, after] = found
        return found


cdef object default_of(const Field* field, bytes packed):
    cdef Buffer out
    if packed is None:
        return None
    cdef Span source = span_of(packed)
    try:
        return json.loads(contents(&out)) if put_value(&out, field, &source, False) == FORM_DECLARED else None
    except MalformedError:  # such as a number beyond a double's range
        return None


def java_default(found):
    cdef Buffer out
    put_java_number(&out, float(found[0]), False)
    return contents(&out)


cdef struct Member:
    size_t start
    size_t end


@cython.final
cdef class JsonImage:
    cdef bint present
    cdef bint has_fallback  # some value is not in its column's form
    cdef Buffer text
    cdef vector[uint8_t] forms
    cdef vector[Member] members

    cdef int read(self, Span* source, DebeziumTable mapped, const Head* head, bint is_read) except -1:
        cdef Buffer* out = &self.text
        cdef size_t index = 0, start, count = mapped.fields.size()
        cdef int form
        out.size = 0
        self.has_fallback = False
        self.present = open_image(source, count)
        if not self.present:
            return 0
        self.forms.resize(count)
        self.members.resize(count)
        put_byte(out, c'{')
        try:
            for index in range(count):
                start = out.size
                put_bytes(out, <bytes>mapped.names[index])
                form = put_value(out, &mapped.fields[index], source, is_read)
                self.forms[index] = form
                self.has_fallback |= form != FORM_DECLARED
                self.members[index] = Member(start, out.size)
                if form == FORM_ABSENT:
                    out.size = start
                else:
                    put_byte(out, c',')
        except MalformedError as error:
            mapped.raise_column_error(index, head, error)
        out.size -= out.size > 1
        return put_byte(out, c'}')

    cdef inline bint has(self, size_t index) noexcept:
        return self.present and self.forms[index] != FORM_ABSENT

    cdef inline Span member(self, size_t index) noexcept:
        return span(self.text.data + self.members[index].start, self.members[index].end - self.members[index].start)

    cdef bint is_complete(self) noexcept:
        cdef size_t index
        for index in range(self.forms.size()):
            if not self.has(index):
                return False
        return True

    cdef bytes forms_or(self, bytes declared):
        return self.forms.data()[:self.forms.size()] if self.has_fallback else declared


cdef inline int put_image(Buffer* out, JsonImage image) except -1:
    return put(out, image.text.data, image.text.size) if image.present else put_literal(out, b"null")


cdef bint changes_key(DebeziumTable mapped, JsonImage before, JsonImage after) noexcept:
    cdef size_t index
    cdef Span old, new
    for index in mapped.key:
        if before.has(index) and after.has(index):
            old, new = before.member(index), after.member(index)
            if left(&old) != left(&new) or memcmp(old.at, new.at, left(&old)):
                return True
    return False


cdef bytes key_text(Buffer* out, DebeziumTable mapped, JsonImage first, JsonImage second, bint with_schema):
    """Return the key, or None if there is none. Each column comes from `first`, or else from `second`."""
    cdef size_t index
    cdef JsonImage image
    cdef vector[uint8_t] forms
    out.size = 0
    for index in mapped.key:
        image = first if first.has(index) else second
        if with_schema:
            forms.push_back(image.forms[index] if image.has(index) else <uint8_t>FORM_ABSENT)
        if image.has(index):
            put_byte(out, c',' if out.size else c'{')
            put_key_member(out, mapped, image, index)
    if not out.size:
        return None
    put(out, b"}}", 1 + with_schema)
    return mapped.schema_prefix(None, forms.data()[:forms.size()]) + contents(out) if with_schema else contents(out)


cdef inline int put_key_member(Buffer* out, DebeziumTable mapped, JsonImage image, size_t index) except -1:
    cdef Span member = image.member(index)
    cdef uint8_t form = mapped.fields[index].form if image.forms[index] >= FORM_DECLARED else image.forms[index]
    cdef char* end
    if (form != FORM_FLOAT and form != FORM_DOUBLE and form != FORM_DECIMAL_DOUBLE) or member.end[-1] == c'l':  # null
        return put_jackson(out, member)
    # A comma or a brace follows the number in the image.
    member.end = member.at + len(<bytes>mapped.names[index])
    put_jackson(out, member)
    cdef double number = PyOS_string_to_double(<const char*>member.end, &end, NULL)
    # A float's digits are also the fewest for the double that they give, so its width matters only when it is tiny.
    return put_java_number(out, number, form == FORM_FLOAT and fabs(number) < 1e-40)
