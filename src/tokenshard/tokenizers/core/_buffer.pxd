"""A growable block of bytes. All zeros is an empty one; its owner frees `data`."""

from libc.stdint cimport uint8_t, uint16_t, uint32_t
from libc.stdlib cimport realloc

cdef struct Buffer:
    uint8_t* data
    size_t size
    size_t capacity


cdef inline int grow(Buffer* buffer, size_t extra) except -1 nogil:
    cdef size_t capacity = buffer.size + buffer.size // 2 + extra
    cdef void* data = realloc(buffer.data, capacity)
    if data == NULL:
        with gil:
            raise MemoryError(f"cannot allocate {capacity} bytes")
    buffer.data = <uint8_t*>data
    buffer.capacity = capacity
    return 0


cdef inline uint8_t* reserve(Buffer* buffer, size_t extra) except NULL nogil:
    """The buffer's end, with room for `extra` bytes. Earlier pointers into it are void."""
    if buffer.capacity - buffer.size <= extra:
        grow(buffer, extra + 1)
    return buffer.data + buffer.size


cdef inline void write_ids(
    uint8_t* place, size_t width, const uint32_t* ids, size_t count
) noexcept nogil:
    """Write ids of `width` bytes each: 2 or 4."""
    cdef size_t i
    if width == 2:
        for i in range(count):
            (<uint16_t*>place)[i] = <uint16_t>ids[i]
    else:
        for i in range(count):
            (<uint32_t*>place)[i] = ids[i]


cdef inline int append_ids(
    Buffer* buffer, size_t width, const uint32_t* ids, size_t count
) except -1 nogil:
    write_ids(reserve(buffer, count * width), width, ids, count)
    buffer.size += count * width
    return 0


cdef inline uint32_t id_at(const uint8_t* place, size_t width) noexcept nogil:
    return (<const uint16_t*>place)[0] if width == 2 else (<const uint32_t*>place)[0]
