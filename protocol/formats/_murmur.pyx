"""The hashes by which Java programs choose a Kafka partition. See _murmur.pyi for the contract."""

from libc.stdint cimport int32_t, uint32_t


def partition_of(bytes key not None, uint32_t partitions):
    cdef const unsigned char* at = key
    cdef size_t left = len(key)
    cdef uint32_t factor = 0x5BD1E995U
    cdef uint32_t mixed = 0x9747B28CU ^ <uint32_t>left
    cdef uint32_t word
    while left >= 4:
        word = (<uint32_t>at[0] | <uint32_t>at[1] << 8 | <uint32_t>at[2] << 16 | <uint32_t>at[3] << 24) * factor
        mixed = (mixed * factor) ^ ((word ^ (word >> 24)) * factor)
        at += 4
        left -= 4
    if left:
        while left:
            left -= 1
            mixed ^= <uint32_t>at[left] << (8 * left)
        mixed *= factor
    mixed = (mixed ^ (mixed >> 13)) * factor
    return ((mixed ^ (mixed >> 15)) & 0x7FFFFFFFU) % partitions


def java_hash(str text not None):
    cdef bytes units = text.encode("utf-16-le")
    cdef const unsigned char* at = units
    cdef uint32_t mixed = 0
    cdef size_t index
    for index in range(0, len(units), 2):
        mixed = 31 * mixed + (at[index] | at[index + 1] << 8)
    return <int32_t>mixed
