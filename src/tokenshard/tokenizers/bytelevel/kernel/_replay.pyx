"""BoundlessBPE's way of merging, for the models on which it differs from merging by rank.

Each step takes the earliest operation that applies, and applies it everywhere, left to right. An
operation either merges two symbols, or deletes one by splitting it into its parts.
"""

cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport free

from tokenshard.tokenizers.core._buffer cimport Buffer, reserve

import numpy as np


cdef extern from *:
    const uint32_t NONE "UINT32_MAX"

cdef struct Node:  # A symbol is stored at the position of the first input symbol that it covers.
    uint32_t symbol, before, after

cdef struct Run:
    Node* nodes  # One node per symbol, plus a final NONE node that marks both ends of the list.
    # A min-heap of events, each with an operation in its high half and a position in its low half.
    # Some events are stale.
    Buffer heap
    uint32_t earliest  # Operations before this one can no longer apply.


@cython.final
cdef class Replay:
    """Applies `operations`, which are rows of left, right and result.

    A deletion has 0xFFFFFFFF as its right. `parts[symbol]` is what a deleted symbol splits into,
    and `lengths[symbol]` is how many input symbols it covers. With `rewind`, earlier operations can
    apply again after later ones. It cannot be combined with deletions.
    """

    def __init__(self, operations, parts, lengths, bint rewind):
        self.operations = operations = np.array(operations, np.uint32).reshape(-1, 3)
        self.parts = np.array([part for each in parts for part in each], np.uint32)
        self.first_part = np.cumsum([0, *map(len, parts)], dtype=np.int64)
        self.lengths = np.array(lengths, np.uint32)
        self.rewind = rewind
        # For each left symbol, list its operations, sorted by right symbol and then earliest first.
        left, right = operations[:, 0], operations[:, 1]
        order = np.lexsort((right, left))
        self.choices = right[order].astype(np.uint64) << 32 | order.astype(np.uint64)
        self.first_choice = np.searchsorted(left[order], np.arange(len(parts) + 1))

    cdef Py_ssize_t merge(self, uint32_t* symbols, size_t n) except -1 nogil:
        """Merge in place, and give the new count."""
        cdef Buffer nodes = Buffer(NULL, 0, 0), due = Buffer(NULL, 0, 0)
        cdef Run run = Run(NULL, Buffer(NULL, 0, 0), 0)
        cdef uint32_t operation
        cdef size_t at, count = 0
        if n >= NONE:
            with gil:
                raise MemoryError("a pretoken of 4 GB or more")
        try:
            run.nodes = <Node*>reserve(&nodes, (n + 1) * sizeof(Node))
            for at in range(n):
                run.nodes[at] = Node(symbols[at], at - 1 if at else n, at + 1)
            run.nodes[n] = Node(NONE, n, n)
            for at in range(n):
                schedule(self, &run, at)
            while run.heap.size:
                operation, due.size = (<uint64_t*>run.heap.data)[0] >> 32, 0
                while run.heap.size and (<uint64_t*>run.heap.data)[0] >> 32 == operation:
                    (<uint32_t*>reserve(&due, 4))[0] = <uint32_t>pop(&run.heap)
                    due.size += 4
                run.earliest = 0 if self.rewind else operation + 1
                for at in range(due.size // 4):
                    perform(self, &run, &self.operations[operation, 0], (<uint32_t*>due.data)[at])
            at = 0
            while at < n:
                symbols[count] = run.nodes[at].symbol
                at, count = run.nodes[at].after, count + 1
        finally:
            free(nodes.data)
            free(due.data)
            free(run.heap.data)
        return count


cdef int perform(Replay replay, Run* run, const uint32_t* operation, uint32_t at) except -1 nogil:
    cdef Node* nodes = run.nodes
    cdef uint32_t before = nodes[at].before, after = nodes[at].after, first = before, part
    cdef int64_t i
    if nodes[at].symbol != operation[0]:
        return 0
    if operation[1] == NONE:
        for i in range(replay.first_part[operation[0]], replay.first_part[operation[0] + 1]):
            part = replay.parts[i]
            nodes[at] = Node(part, before, at + replay.lengths[part])
            before, at = at, nodes[at].after
        nodes[after].before = before
    elif nodes[after].symbol == operation[1]:
        nodes[after].symbol = NONE
        nodes[at].symbol, nodes[at].after = operation[2], nodes[after].after
        before, after = at, nodes[at].after
        nodes[after].before = at
    else:
        return 0
    while True:  # Schedule every new symbol, and the symbol before them.
        schedule(replay, run, before)
        if before == first:
            return 0
        before = nodes[before].before


cdef int schedule(Replay replay, Run* run, uint32_t at) except -1 nogil:
    cdef uint32_t left = run.nodes[at].symbol, right = run.nodes[run.nodes[at].after].symbol
    if left == NONE:
        return 0
    if right != NONE:
        offer(replay, run, at, left, right)
    if replay.first_part[left] < replay.first_part[left + 1]:
        offer(replay, run, at, left, NONE)
    return 0


cdef int offer(Replay replay, Run* run, uint32_t at, uint32_t left, uint32_t right) except -1 nogil:
    """Queue the next operation on this pair, if there is one."""
    cdef uint64_t wanted = <uint64_t>right << 32 | run.earliest
    cdef int64_t low = replay.first_choice[left], end = replay.first_choice[left + 1]
    cdef int64_t middle, high = end
    cdef bint below
    while low < high:
        middle = (low + high) >> 1
        below = replay.choices[middle] < wanted
        low = middle + 1 if below else low
        high = high if below else middle
    if low < end and replay.choices[low] >> 32 == right:
        push(&run.heap, replay.choices[low] << 32 | at)
    return 0


cdef inline int push(Buffer* heap, uint64_t event) except -1 nogil:
    reserve(heap, 8)
    cdef uint64_t* events = <uint64_t*>heap.data
    cdef size_t at = heap.size // 8
    heap.size += 8
    while at and events[(at - 1) // 2] > event:
        events[at] = events[(at - 1) // 2]
        at = (at - 1) // 2
    events[at] = event
    return 0


cdef inline uint64_t pop(Buffer* heap) noexcept nogil:
    heap.size -= 8
    cdef uint64_t* events = <uint64_t*>heap.data
    cdef size_t at = 0, child = 1, count = heap.size // 8
    cdef uint64_t least = events[0], event = events[count]
    while child < count:
        child += events[child + 1] < events[child]
        if event <= events[child]:
            break
        events[at] = events[child]
        at, child = child, 2 * child + 1
    events[at] = event
    return least
