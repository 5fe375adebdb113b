# Splits a binlog into events, verifies their checksums and tracks their offsets.

from libc.string cimport memcmp

# These mirror EventType in events/header.py.
cdef enum:
    QUERY_EVENT = 2
    ROTATE_EVENT = 4
    FORMAT_DESCRIPTION_EVENT = 15
    XID_EVENT = 16
    TABLE_MAP_EVENT = 19
    HEARTBEAT_EVENT = 27
    ROWS_QUERY_EVENT = 29
    GTID_EVENT = 33
    ANONYMOUS_GTID_EVENT = 34
    PREVIOUS_GTIDS_EVENT = 35
    PARTIAL_UPDATE_ROWS_EVENT = 39
    TRANSACTION_PAYLOAD_EVENT = 40
    HEARTBEAT_V2_EVENT = 41
    TAGGED_GTID_EVENT = 42
    ANNOTATE_ROWS_EVENT = 160
    MARIADB_GTID_EVENT = 162
    GTID_LIST_EVENT = 163
    START_ENCRYPTION_EVENT = 164
    QUERY_COMPRESSED_EVENT = 165
    SLICE_EVENT = 250

cdef enum:
    HEADER_SIZE = 19
    LOG_EVENT_ARTIFICIAL_F = 0x20


# CRC-32 as zlib has it, sliced by 16. Most events are short, and a call into a library would cost more than the CRC.
cdef uint32_t CRC_TABLES[16][256]


cdef void fill_crc_tables() noexcept:
    cdef uint32_t crc
    cdef int byte, step
    for byte in range(256):
        crc = byte
        for step in range(16 * 8):
            crc = crc >> 1 ^ (0xEDB88320U if crc & 1 else 0)
            if step % 8 == 7:
                CRC_TABLES[step // 8][byte] = crc


fill_crc_tables()


cdef inline uint32_t word_at(const uint8_t* at) noexcept:
    return at[0] | <uint32_t>at[1] << 8 | <uint32_t>at[2] << 16 | <uint32_t>at[3] << 24


cdef inline uint32_t crc_of_word(uint32_t word, int bytes_after) noexcept:
    return (
        CRC_TABLES[bytes_after + 3][word & 0xFF] ^ CRC_TABLES[bytes_after + 2][word >> 8 & 0xFF]
        ^ CRC_TABLES[bytes_after + 1][word >> 16 & 0xFF] ^ CRC_TABLES[bytes_after][word >> 24]
    )


cdef uint32_t crc32(const uint8_t* at, const uint8_t* end) noexcept:
    cdef uint32_t crc = 0xFFFFFFFFU
    while end - at >= 16:
        crc = (
            crc_of_word(word_at(at + 12), 0) ^ crc_of_word(word_at(at + 8), 4)
            ^ crc_of_word(word_at(at + 4), 8) ^ crc_of_word(word_at(at) ^ crc, 12)
        )
        at += 16
    while end - at >= 4:
        crc = crc_of_word(word_at(at) ^ crc, 0)
        at += 4
    while at < end:
        crc = crc >> 8 ^ CRC_TABLES[0][(crc ^ at[0]) & 0xFF]
        at += 1
    return ~crc


cdef struct Frame:
    const uint8_t* header
    uint8_t type
    size_t size
    Span body           # without header and checksum


cdef inline int take_frame(Span source, bint checksum, Frame* frame) except -1:
    frame.header = take(&source, HEADER_SIZE)
    frame.type = frame.header[4]
    frame.size = word_at(frame.header + 9)
    checksum = checksum and frame.type != SLICE_EVENT
    if frame.size < <size_t>(HEADER_SIZE + 4 * checksum):
        malformed("an event is shorter than its header")
    frame.body = span(take(&source, frame.size - HEADER_SIZE), frame.size - HEADER_SIZE - 4 * checksum)
    return 0


cdef inline bint is_query(Span body, const char* text, size_t size) noexcept:
    """Return whether a QUERY_EVENT's statement is exactly this text."""
    if left(&body) < 13:
        return False
    return (
        left(&body) == 13 + little_endian(body.at + 11, 2) + body.at[8] + 1 + size
        and memcmp(body.end - size, text, size) == 0
    )


def whole_events(bytes data):
    cdef Span source = span_of(data)
    cdef size_t size
    while left(&source) >= HEADER_SIZE:
        size = word_at(source.at + 9)
        if size < HEADER_SIZE or size > left(&source):
            break
        source.at += size
    return len(data) - left(&source)


cdef class Frames:
    cdef public str file
    cdef public uint64_t start
    cdef public uint64_t offset
    cdef public bint checksum

    def __init__(self, str file, uint64_t offset, bint checksum):
        self.file = file
        self.start = self.offset = offset
        self.checksum = checksum

    cdef inline int verify(self, const Frame* frame) except -1:
        # A FORMAT_DESCRIPTION_EVENT says for itself whether it has a checksum. Slices are checked once gathered.
        if self.checksum and frame.type != FORMAT_DESCRIPTION_EVENT and frame.type != SLICE_EVENT:
            if crc32(frame.header, frame.body.end) != word_at(frame.body.end):
                self.start = self.offset
                malformed("an event fails its checksum")
        return 0

    cdef inline int enter(self, const Frame* frame) except -1:
        """Set `start` and `offset` to the event's two ends.

        The header has only the low 32 bits of the end, or none (in MariaDB's transactions from 11.4), and a server
        may leave events out. Events that it generates for a replica take no room in the binlog.
        """
        cdef uint32_t end = word_at(frame.header + 13)
        cdef uint32_t size = word_at(frame.header + 5) if frame.type == SLICE_EVENT else <uint32_t>frame.size
        cdef uint32_t step = end - <uint32_t>self.offset if end else size
        self.start = self.offset
        if frame.type == HEARTBEAT_EVENT or frame.type == HEARTBEAT_V2_EVENT:
            return 0
        if frame.header[17] & LOG_EVENT_ARTIFICIAL_F:
            return 0
        if frame.type == FORMAT_DESCRIPTION_EVENT and self.offset > 4:
            return 0
        if frame.type == START_ENCRYPTION_EVENT and (not end or step != frame.size):
            return 0
        if step < size or step - size >= 0x80000000U:
            malformed("an event's stated position does not follow that of the event before it")
        self.offset += step
        self.start = self.offset - size
        return 0


cdef class Skimmer(Frames):
    cdef public bint stops_at_transactions, stops_at_payloads

    def skip_to(self, bytes data, size_t at, uint64_t offset):
        cdef Span source = span_of(data)
        cdef Frame frame
        take(&source, at)
        while left(&source) and self.offset < offset:
            take_frame(source, self.checksum, &frame)
            if frame.type == ROTATE_EVENT and frame.header[17] & LOG_EVENT_ARTIFICIAL_F:
                malformed("the file ends before the position that was asked for")
            self.enter(&frame)
            source.at += frame.size
        return len(data) - left(&source)

    def skim(self, bytes data, size_t at):
        cdef Span source = span_of(data)
        cdef Frame frame
        take(&source, at)
        while left(&source):
            take_frame(source, self.checksum, &frame)
            if self.stops_at(&frame):
                self.verify(&frame)
                self.enter(&frame)
                break
            self.enter(&frame)
            source.at += frame.size
        return len(data) - left(&source)

    cdef inline bint stops_at(self, const Frame* frame) noexcept:
        if frame.type == QUERY_EVENT:
            return not (is_query(frame.body, b"BEGIN", 5) or is_query(frame.body, b"COMMIT", 6))
        if frame.type in (GTID_EVENT, ANONYMOUS_GTID_EVENT, TAGGED_GTID_EVENT, MARIADB_GTID_EVENT):
            return self.stops_at_transactions
        if frame.type == TRANSACTION_PAYLOAD_EVENT or frame.type == SLICE_EVENT:
            return self.stops_at_payloads
        return frame.type in (
            ROTATE_EVENT, FORMAT_DESCRIPTION_EVENT, QUERY_COMPRESSED_EVENT, PREVIOUS_GTIDS_EVENT, GTID_LIST_EVENT
        )
