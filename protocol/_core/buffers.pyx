"""The functions of buffers.pxd that run too rarely to be inline."""

from tailrace.protocol.errors import MalformedError


cdef int malformed(str what) except -1:
    raise MalformedError(what)


cdef int grow(Buffer* out, size_t more) except -1:
    cdef size_t capacity = max(out.size + more, out.capacity + out.capacity // 2, <size_t>4096)
    cdef void* data = realloc(out.data, capacity)
    if data == NULL:
        raise MemoryError()
    out.data = <uint8_t*>data
    out.capacity = capacity
    return 0


cdef bytes take_contents(Buffer* out):
    """Return the bytes and empty the buffer. A large one shrinks as it is copied, so it is never in memory twice."""
    cdef size_t step = 8 << 20
    cdef bytes result = PyBytes_FromStringAndSize(NULL, out.size)
    cdef char* to = result
    cdef void* smaller
    while out.size > step:
        out.size -= step
        memcpy(to + out.size, out.data + out.size, step)
        smaller = realloc(out.data, out.size)
        if smaller != NULL:
            out.data, out.capacity = <uint8_t*>smaller, out.size
    if out.size:
        memcpy(to, out.data, out.size)
    out.size = 0
    return result
