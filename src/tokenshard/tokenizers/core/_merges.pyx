"""BPE on ids: merge the adjacent pair of lowest rank, leftmost first, until none is left."""

cimport cython
from libc.stdint cimport UINT64_MAX, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from tokenshard.tokenizers.core._buffer cimport Buffer, append_ids, id_at, reserve
from tokenshard.tokenizers.core._simd cimport leading_zeros, lowest_bit, select, unlikely

# A candidate merge is one integer, so that the least is the next to apply: rank, position, id.
cdef enum:
    RANK_SHIFT = 40
    POSITION_SHIFT = 32
    ID_MASK = 0x7FFFFFFF
    EDGE = ID_MASK  # A symbol that pairs with nothing.
    SHORT = 62  # With an edge at each end, these symbols fit the bits of a word.
    WINDOW = 24  # Symbols that `extend` adds at a time.

cdef extern from *:
    const uint64_t VACANT "UINT64_MAX"
    const uint64_t NO_MERGE "0xFFFFFF0000000000ULL"
    const uint64_t CROWDED "0x80000000ULL"  # Some pair passed this slot on its way to a later one.


@cython.final
cdef class Merges:
    """A table of at most `capacity` pairs. Once it is filled, threads may share it."""

    def __cinit__(self, size_t vocab_size, size_t capacity):
        if max(vocab_size, capacity) >= RANK_LIMIT:
            raise ValueError(f"more than {RANK_LIMIT - 1:,} tokens or merges")
        cdef int bits = max(int(3 * capacity).bit_length(), 12)  # At most a third full.
        cdef size_t slot
        self.vocab_size, self.capacity = vocab_size, capacity
        self.shift, self.mask = 64 - bits, (<size_t>1 << bits) - 1
        self.pairs = <Pair*>malloc((self.mask + 1) * sizeof(Pair))
        self.parts = <uint64_t*>malloc((vocab_size + 1) * sizeof(uint64_t))
        if self.pairs == NULL or self.parts == NULL:
            raise MemoryError(f"cannot allocate a table of {capacity} merges")
        for slot in range(self.mask + 1):
            self.pairs[slot] = Pair(VACANT, 0)
        memset(self.parts, 0xFF, vocab_size * sizeof(uint64_t))

    def __dealloc__(self):
        free(self.pairs)
        free(self.parts)

    cpdef int add_pair(self, uint32_t left, uint32_t right, uint32_t rank, uint32_t id) except -1:
        """Let `left` and `right` merge into `id`. A repeated pair replaces the earlier one."""
        if max(left, right, id) >= self.vocab_size or rank >= RANK_LIMIT or id in (left, right):
            raise ValueError(f"the merge of {left} and {right} into {id} is out of range")
        cdef uint64_t symbols = <uint64_t>left << 32 | right
        cdef size_t slot = home(symbols, self.shift)
        while self.pairs[slot].symbols != VACANT and self.pairs[slot].symbols != symbols:
            self.pairs[slot].merge |= CROWDED
            slot = (slot + 1) & self.mask
        if self.pairs[slot].symbols == VACANT:
            if self.count == self.capacity:
                raise ValueError(f"more than the {self.capacity} merges announced")
            self.count += 1
        self.pairs[slot].symbols = self.parts[id] = symbols
        self.pairs[slot].merge &= CROWDED
        self.pairs[slot].merge |= <uint64_t>rank << RANK_SHIFT | id
        return 0

    cdef int add_token(self, uint32_t* symbols, size_t n, uint32_t rank, uint32_t id) except -1:
        """Let any two neighbours that spell `symbols` merge. Add tokens shortest first.

        Whatever surrounds it, a token is built as it is when alone. So one pair makes it, or
        none does: the result says which. `symbols` is overwritten.
        """
        if self.merge(symbols, n) != 2:
            return False
        self.add_pair(symbols[0], symbols[1], rank, id)
        return True

    cdef Py_ssize_t merge(self, uint32_t* symbols, size_t n) except -1 nogil:
        """Merge in place, and give the new count. Takes n log n time, and 50n bytes if long."""
        if n < 2:
            return n
        if n <= SHORT:
            return merge_short(self, symbols, n)
        return merge_long(self, symbols, n)

    cdef int extend(
        self, Buffer* out, size_t width, size_t run_start, const uint32_t* symbols, size_t n
    ) except -1 nogil:
        """Add `symbols` to the run whose tokens are in `out` from byte `run_start` on.

        A run of any length takes linear time and no memory but `out`. No symbol given may be
        an id that a merge makes, and ids that are made in two ways must spell the same symbols.
        """
        cdef Buffer window = Buffer(NULL, 0, 0)
        cdef size_t done = 0, step
        try:
            while done < n:
                step = min(n - done, <size_t>WINDOW)
                add_window(self, out, width, run_start, symbols + done, step, &window)
                done += step
        finally:
            free(window.data)
        return 0

    def apply(self, symbols, bint in_windows=False):
        """`merge` or `extend`, for callers in Python."""
        cdef Buffer given = Buffer(NULL, 0, 0), out = Buffer(NULL, 0, 0)
        cdef uint32_t symbol
        try:
            for symbol in symbols:
                if symbol >= self.vocab_size:
                    raise ValueError(f"symbol {symbol} is out of range")
                append_ids(&given, 4, &symbol, 1)
            if in_windows:
                self.extend(&out, 4, 0, <uint32_t*>given.data, given.size // 4)
            else:
                count = self.merge(<uint32_t*>given.data, given.size // 4)
                append_ids(&out, 4, <uint32_t*>given.data, count)
            return [id_at(out.data + at, 4) for at in range(0, out.size, 4)]
        finally:
            free(given.data)
            free(out.data)


cdef inline size_t home(uint64_t symbols, int shift) noexcept nogil:
    return (symbols * 0x9E3779B97F4A7C15ULL) >> shift


cdef inline uint64_t find(Merges table, uint32_t left, uint32_t right) noexcept nogil:
    """The pair's merge, or NO_MERGE. Only a crowded slot, which is rare, costs a branch."""
    cdef uint64_t symbols = <uint64_t>left << 32 | right
    cdef size_t slot = home(symbols, table.shift)
    while unlikely(table.pairs[slot].merge & CROWDED) and table.pairs[slot].symbols != symbols:
        slot = (slot + 1) & table.mask
    return select(table.pairs[slot].symbols == symbols, table.pairs[slot].merge, NO_MERGE)


cdef size_t merge_short(Merges table, uint32_t* symbols, size_t n) noexcept nogil:
    """Quadratic, but with hardly a branch to mispredict. Symbols stay where they began."""
    cdef uint32_t ids[SHORT + 2]
    cdef uint64_t candidates[SHORT + 4]  # For the symbol here and its right neighbour.
    cdef uint64_t alive = UINT64_MAX >> (SHORT - n), best
    cdef uint32_t id
    cdef size_t at, before, gone, after
    ids[0] = ids[n + 1] = EDGE
    ids[n] = symbols[n - 1]
    for at in range(1, n):
        ids[at] = symbols[at - 1]
        candidates[at] = find(table, symbols[at - 1], symbols[at]) | at << POSITION_SHIFT
    candidates[n] = candidates[n + 1] = candidates[n + 2] = NO_MERGE

    while True:
        best, at = NO_MERGE, 1
        while at < n:
            best = min(best, min(
                min(candidates[at], candidates[at + 1]), min(candidates[at + 2], candidates[at + 3])
            ))
            at += 4
        if best >= NO_MERGE:
            break
        at, id = <uint8_t>(best >> POSITION_SHIFT), best & ID_MASK
        gone = at + 1 + lowest_bit(alive >> 1 >> at)
        alive ^= <uint64_t>1 << gone
        after = gone + lowest_bit(alive >> gone)
        before = at - 1 - leading_zeros(alive << (64 - at))
        ids[at], candidates[gone] = id, NO_MERGE
        candidates[before] = find(table, ids[before], id) | before << POSITION_SHIFT
        candidates[at] = find(table, id, ids[after]) | at << POSITION_SHIFT

    alive ^= 1 | <uint64_t>2 << n
    n = 0
    while alive:
        symbols[n] = ids[lowest_bit(alive)]
        alive &= alive - 1
        n += 1
    return n


cdef struct Link:
    size_t before, after
    uint32_t id
    uint32_t merged  # What it makes with the symbol after.


cdef Py_ssize_t merge_long(Merges table, uint32_t* symbols, size_t n) except -1 nogil:
    """Keeps the candidates, as rank and position, in a tournament tree with leaves from `size`."""
    cdef size_t size = n + 2, at, gone
    cdef Buffer memory = Buffer(NULL, 0, 0)
    cdef uint64_t* tree = <uint64_t*>reserve(&memory, size * (2 * sizeof(uint64_t) + sizeof(Link)))
    cdef Link* links = <Link*>(tree + 2 * size)
    memset(tree, 0xFF, 2 * size * sizeof(uint64_t))
    for at in range(size):
        links[at] = Link(at - 1, at + 1, symbols[at - 1] if 0 < at <= n else EDGE, 0)
    for at in range(1, n):
        tree[size + at] = candidate(table, links, at)
    for at in range(size - 1, 0, -1):
        tree[at] = min(tree[2 * at], tree[2 * at + 1])

    while tree[1] < NO_MERGE:
        at = tree[1] & ~NO_MERGE
        gone = links[at].after
        links[at].id, links[at].after = links[at].merged, links[gone].after
        links[links[at].after].before = at
        replay(tree, size + gone, NO_MERGE)
        replay(tree, size + at, candidate(table, links, at))
        replay(tree, size + links[at].before, candidate(table, links, links[at].before))

    at, n = 1, 0
    while at < size - 1:
        symbols[n] = links[at].id
        at, n = links[at].after, n + 1
    free(memory.data)
    return n


cdef inline uint64_t candidate(Merges table, Link* links, size_t at) noexcept nogil:
    cdef uint64_t merge = find(table, links[at].id, links[links[at].after].id)
    links[at].merged = merge & ID_MASK
    return merge & NO_MERGE | at


cdef inline void replay(uint64_t* tree, size_t node, uint64_t value) noexcept nogil:
    tree[node] = value
    while node > 1:
        value = min(value, tree[node ^ 1])
        node >>= 1
        tree[node] = value


cdef int add_window(
    Merges table, Buffer* out, size_t width, size_t run_start,
    const uint32_t* symbols, size_t n, Buffer* window,
) except -1 nogil:
    """Merge `symbols` together with the run's last tokens, taking more until the first survives.

    Tokens are the encoding of their text exactly when each adjacent two are the encoding of
    theirs. So if the first token taken back comes out again, those before it stand.
    """
    cdef size_t taken = 2 * width, start, at, count
    while True:
        start = out.size - min(taken, out.size - run_start)
        window.size, at = 0, start
        while at < out.size:
            spell(table, id_at(out.data + at, width), window)
            at += width
        memcpy(reserve(window, 4 * n), symbols, 4 * n)
        count = table.merge(<uint32_t*>window.data, window.size // 4 + n)
        if start == run_start or id_at(window.data, 4) == id_at(out.data + start, width):
            out.size = start
            return append_ids(out, width, <uint32_t*>window.data, count)
        taken *= 2


cdef int spell(Merges table, uint32_t id, Buffer* window) except -1 nogil:
    """Append the symbols from which `id` was merged."""
    while table.parts[id] != VACANT:
        spell(table, table.parts[id] >> 32, window)
        id = <uint32_t>table.parts[id]
    return append_ids(window, 4, &id, 1)
