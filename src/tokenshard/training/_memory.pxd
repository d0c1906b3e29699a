cdef class Reserve:
    cdef void* start
    cdef size_t size
