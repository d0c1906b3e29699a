"""Memory whose resident size is known exactly, which malloc's is not."""

from posix.mman cimport MAP_ANON, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap, munmap

cdef extern from *:
    """
    #include <stdlib.h>
    #include <sys/mman.h>
    #ifndef MAP_NORESERVE
    #define MAP_NORESERVE 0
    #endif
    #ifdef MADV_HUGEPAGE
    #define prefer_huge_pages(start, size) madvise(start, size, MADV_HUGEPAGE)
    #else
    #define prefer_huge_pages(start, size)
    #endif
    #ifdef __GLIBC__
    #include <malloc.h>
    #define use_one_arena() mallopt(M_ARENA_MAX, 1)
    #else
    #define malloc_trim(pad)
    #define use_one_arena()
    #endif
    """
    int MAP_NORESERVE
    void prefer_huge_pages(void* start, size_t size)
    void malloc_trim(size_t pad)
    void use_one_arena()

# The start of a reserve keeps small pages, so that a small array stays small.
cdef size_t SMALL_PAGES = 1 << 20


cdef class Reserve:
    """Zeroed address space. Only the part that has been written to is resident.

    So an array can grow in place, and all of it returns to the system when it is dropped.
    """

    def __cinit__(self, size_t size):
        self.size = max(size, 1)
        cdef int flags = MAP_PRIVATE | MAP_ANON | MAP_NORESERVE
        cdef void* start = mmap(NULL, self.size, PROT_READ | PROT_WRITE, flags, -1, 0)
        if start == MAP_FAILED:
            raise MemoryError(f"cannot reserve {size} bytes")
        self.start = start
        if size > SMALL_PAGES:
            prefer_huge_pages(<char*>start + SMALL_PAGES, size - SMALL_PAGES)

    def __dealloc__(self):
        if self.start != NULL:
            munmap(self.start, self.size)


def share_one_heap():
    """For threads yet to start. What a thread frees in a heap of its own is not handed back."""
    use_one_arena()


def release_freed():
    """Hand back to the system what malloc keeps for later."""
    malloc_trim(0)
