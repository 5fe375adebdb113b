"""Turns the network packets of a binlog dump into whole binlog events. See _packets.pyi for the contract."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.string cimport memmove, memset

from tailrace.protocol._core.buffers cimport *

cdef enum:
    PACKET_HEADER = 4
    FULL_PACKET = 0xFFFFFF      # a packet of this size is continued by the next one
    EVENT_HEADER = 19
    EVENT_TYPE_AT = 4
    EVENT_SIZE_AT = 9
    EVENT_END_AT = 13
    TRANSACTION_PAYLOAD_EVENT = 40
    SLICE_EVENT = 250           # see events/transaction_payload.py
    SLICE_SIZE = 1048576
    ARTIFICIAL_F = 0x20
    MAX_IDLE_CAPACITY = 4194304


cdef class Packets:
    cdef Buffer out             # whole events, then the start of an unfinished message
    cdef size_t whole           # where that message starts
    cdef uint8_t header[PACKET_HEADER]
    cdef size_t header_size
    cdef size_t sliced          # how much of that message has gone out as slices
    cdef uint8_t sliced_header[EVENT_HEADER]
    cdef size_t missing         # bytes of the current packet's payload
    cdef bint continued
    cdef int marker             # the message's first byte; -1 before it came
    cdef uint8_t sequence
    cdef bint in_order
    cdef readonly bytes closing

    def __cinit__(self):
        self.marker = -1
        self.sequence = 1
        self.in_order = True

    def feed(self, data):
        cdef Py_buffer view     # A typed memoryview would make the module much slower to build.
        PyObject_GetBuffer(data, &view, PyBUF_SIMPLE)
        try:
            return self.read(span(view.buf, view.len))
        finally:
            PyBuffer_Release(&view)

    cdef bytes read(self, Span source):
        cdef size_t size
        while left(&source) and self.closing is None:
            if self.header_size < PACKET_HEADER:
                size = min(PACKET_HEADER - self.header_size, left(&source))
                memcpy(&self.header[self.header_size], take(&source, size), size)
                self.header_size += size
                if self.header_size < PACKET_HEADER:
                    break
                self.missing = little_endian(self.header, 3)
                self.continued = self.missing == FULL_PACKET
                self.in_order = self.in_order and self.header[3] == self.sequence
                self.sequence += 1
            if self.marker < 0 and self.missing and left(&source):
                self.marker = take(&source, 1)[0]
                self.missing -= 1
            size = min(self.missing, left(&source))
            put(&self.out, take(&source, size), size)
            self.missing -= size
            if self.missing == 0:
                self.end_packet()
        if self.closing is None and self.marker == 0 and self.in_order and self.out.size - self.whole >= SLICE_SIZE:
            if self.sliced or self.out.data[self.whole + EVENT_TYPE_AT] == TRANSACTION_PAYLOAD_EVENT:
                self.wrap_slice(False)
        return self.take_whole()

    cdef int wrap_slice(self, bint is_last) except -1:
        """Wrap what has arrived of a compressed transaction in a slice event. The whole may be a gigabyte long."""
        cdef size_t size = self.out.size - self.whole
        if not self.sliced:
            memcpy(self.sliced_header, self.out.data + self.whole, EVENT_HEADER)
        cdef uint64_t stated = little_endian(self.sliced_header + EVENT_SIZE_AT, 4)
        cdef uint64_t end = little_endian(self.sliced_header + EVENT_END_AT, 4)
        put(&self.out, self.sliced_header, EVENT_HEADER)
        cdef uint8_t* event = self.out.data + self.whole
        memmove(event + EVENT_HEADER, event, size)
        memcpy(event, self.sliced_header, 4)
        event[EVENT_TYPE_AT] = SLICE_EVENT
        set_little_endian(event + 5, stated, 4)
        set_little_endian(event + EVENT_SIZE_AT, EVENT_HEADER + size, 4)
        set_little_endian(event + EVENT_END_AT, end if is_last else end - stated, 4)
        event[17], event[18] = 0 if is_last else ARTIFICIAL_F, 0
        self.sliced = 0 if is_last else self.sliced + size
        self.whole = self.out.size
        return 0

    cdef int end_packet(self) except -1:
        cdef size_t size = self.out.size - self.whole
        cdef const uint8_t* message = self.out.data + self.whole
        cdef size_t stated
        self.header_size = 0
        # The sequence number is not checked here, since a server that shuts down restarts it for its last packet.
        if not self.continued and (self.marker == 0xFF or (self.marker == 0xFE and size < 8)):
            self.closing = bytes([self.marker]) + PyBytes_FromStringAndSize(<const char*>message, size)
            return 0
        if self.sliced:
            size += self.sliced
            message = self.sliced_header
        if self.marker != 0 or not self.in_order or size < EVENT_HEADER:
            self.closing = b""
            return 0
        stated = little_endian(message + EVENT_SIZE_AT, 4)
        if size > stated or (size < stated and not self.continued):
            self.closing = b""
        elif not self.continued:
            if self.sliced:
                self.wrap_slice(True)
            self.whole = self.out.size
            self.marker = -1
        return 0

    cdef bytes take_whole(self):
        cdef size_t rest = self.out.size - self.whole
        if self.whole == 0:
            return b""
        if self.out.capacity > MAX_IDLE_CAPACITY:
            unfinished = bytes_of(span(self.out.data + self.whole, rest))
            self.out.size = self.whole
            events = take_contents(&self.out)
            release(&self.out)
            put(&self.out, <const char*>unfinished, rest)
        else:
            events = PyBytes_FromStringAndSize(<const char*>self.out.data, self.whole)
            memmove(self.out.data, self.out.data + self.whole, rest)
            self.out.size = rest
        self.whole = 0
        return events


def find_events(bytes events not None, bytes types not None):
    cdef Span source = span_of(events)
    cdef const uint8_t* first = source.at
    cdef const uint8_t* event
    cdef uint64_t size
    cdef uint8_t[256] wanted
    cdef int code
    cdef list found = []
    memset(wanted, 0, 256)
    for code in types:
        wanted[<uint8_t>code] = 1
    while left(&source):
        event = take(&source, EVENT_HEADER)
        size = little_endian(event + EVENT_SIZE_AT, 4)
        if size < EVENT_HEADER:
            malformed("an event is shorter than its header")
        take(&source, size - EVENT_HEADER)
        if wanted[event[EVENT_TYPE_AT]] or not left(&source):
            found.append(event - first)
    return found
