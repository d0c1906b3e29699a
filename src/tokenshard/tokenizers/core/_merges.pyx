"""BPE on ids: merge the adjacent pair of lowest rank, leftmost first, until none is left."""

cimport cython
from libc.stdint cimport UINT32_MAX, UINT64_MAX, uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from tokenshard.tokenizers.core._buffer cimport Buffer, append_ids, id_at, reserve
from tokenshard.tokenizers.core._simd cimport (
    allocate_table,
    leading_zeros,
    least_of_16,
    lowest_bit,
    prefetch,
    select,
    unlikely,
)

cdef enum:
    # A priority is FIRST_PRIORITY + (rank << POSITION_BITS): the range of `least_of_16`.
    POSITION_BITS = 6
    FIRST_PRIORITY = 1 << 23
    NO_MERGE = 0x7F000000
    CROWDED = 1 << 30  # Some pair passed this slot on its way to a later one.
    EDGE = RANK_LIMIT  # A symbol that pairs with nothing.
    JOBS_AHEAD = 4  # Between the prefetch of a job's first pairs and their use.
    LOW_IDS = 512  # A power of two. Most models give their bytes ids below it.
    WINDOW = 24  # Symbols that `extend` adds at a time.

cdef extern from *:
    const uint64_t VACANT "UINT64_MAX"

cdef struct Table:
    const Pair* pairs
    const LowPair* low_pairs
    size_t mask
    int shift

cdef Pair NO_PAIR = Pair(VACANT, NO_MERGE, 0)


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
        cdef size_t low_size = LOW_IDS * LOW_IDS * sizeof(LowPair)
        self.pairs = <Pair*>allocate_table((self.mask + 1) * sizeof(Pair) + low_size, &self.memory)
        self.parts = <uint64_t*>malloc((vocab_size + 1) * sizeof(uint64_t))
        if self.pairs == NULL or self.parts == NULL:
            raise MemoryError(f"cannot allocate a table of {capacity} merges")
        self.low_pairs = <LowPair*>(self.pairs + self.mask + 1)
        for slot in range(self.mask + 1):
            self.pairs[slot] = Pair(VACANT, NO_MERGE, 0)
        memset(self.parts, 0xFF, vocab_size * sizeof(uint64_t))

    def __dealloc__(self):
        free(self.memory)
        free(self.parts)

    cpdef int add_pair(self, uint32_t left, uint32_t right, uint32_t rank, uint32_t id) except -1:
        """Let `left` and `right` merge into `id`. A repeated pair replaces the earlier one."""
        if max(left, right, id) >= self.vocab_size or rank >= RANK_LIMIT or id in (left, right):
            raise ValueError(f"the merge of {left} and {right} into {id} is out of range")
        cdef uint64_t symbols = <uint64_t>left << 32 | right
        cdef uint32_t priority = FIRST_PRIORITY + (rank << POSITION_BITS)
        cdef size_t slot = home(symbols, self.shift)
        while self.pairs[slot].symbols != VACANT and self.pairs[slot].symbols != symbols:
            self.pairs[slot].id |= CROWDED
            slot = (slot + 1) & self.mask
        if self.pairs[slot].symbols == VACANT:
            if self.count == self.capacity:
                raise ValueError(f"more than the {self.capacity} merges announced")
            self.count += 1
        self.pairs[slot].symbols = self.parts[id] = symbols
        self.pairs[slot].priority = priority
        self.pairs[slot].id = self.pairs[slot].id & CROWDED | id
        if max(left, right) < LOW_IDS:
            self.low_pairs[left * LOW_IDS + right] = LowPair(priority ^ NO_MERGE, id)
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
        """Merge in place and return the count. A long unit takes n log n time and 32n bytes."""
        cdef Table table = Table(self.pairs, self.low_pairs, self.mask, self.shift)
        cdef Job job
        if n < 2:
            return n
        if n > JOB_SYMBOLS:
            return merge_long(table, symbols, n)
        job.count = n
        start(table, &job, symbols)
        while choose(&job):
            step(&job)
            find_new_pairs(table, &job)
        return collect(&job, symbols)

    cdef void merge_together(self, Job* jobs, size_t n) noexcept nogil:
        """Do up to MAX_JOBS jobs in step, so that their waits for the table overlap."""
        cdef Table table = Table(self.pairs, self.low_pairs, self.mask, self.shift)
        cdef Job* active[MAX_JOBS]
        cdef Job* job
        cdef size_t i, at, left = n, kept
        for i in range(n + JOBS_AHEAD):
            if i < n:
                active[i] = job = jobs + i
                if max(job.ids[1], job.ids[job.count]) >= LOW_IDS:  # Else likely all are low.
                    for at in range(1, job.count):
                        fetch(table, job.ids[at], job.ids[at + 1])
            if i >= JOBS_AHEAD:
                job = jobs + i - JOBS_AHEAD
                start(table, job, &job.ids[1])
        while left:
            kept = 0
            for i in range(left):
                active[kept] = active[i]
                kept += choose(active[i])
            left = kept
            for i in range(left):
                job = active[i]
                step(job)
                fetch(table, job.ids[job.before], job.ids[job.at])
                fetch(table, job.ids[job.at], job.ids[job.after])
            for i in range(left):
                find_new_pairs(table, active[i])
        for i in range(n):
            jobs[i].count = collect(jobs + i, &jobs[i].ids[1])

    cdef int extend(
        self, Buffer* out, size_t width, size_t run_start, const uint32_t* symbols, size_t n
    ) except -1 nogil:
        """Add `symbols` to the run whose tokens are in `out` from byte `run_start` on.

        A run of any length takes linear time and no memory but `out`. No symbol given may be
        an id that a merge makes, and ids that are made in two ways must spell the same symbols.
        """
        cdef Buffer window = Buffer(NULL, 0, 0)
        cdef size_t done = 0, count
        try:
            while done < n:
                count = min(n - done, <size_t>WINDOW)
                add_window(self, out, width, run_start, symbols + done, count, &window)
                done += count
        finally:
            free(window.data)
        return 0

    def apply(self, symbols, bint in_windows=False):
        """Return the merged symbols as a list, so that Python can call `merge` or `extend`."""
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


cdef inline const Pair* first_slot(Table table, uint32_t left, uint32_t right) noexcept nogil:
    """Return the first slot to probe. A pair at a unit's edge gets NO_PAIR, to spare a load."""
    cdef const Pair* slot = table.pairs + home(<uint64_t>left << 32 | right, table.shift)
    return <const Pair*>select(max(left, right) == EDGE, <size_t>&NO_PAIR, <size_t>slot)


cdef inline void fetch(Table table, uint32_t left, uint32_t right) noexcept nogil:
    prefetch(first_slot(table, left, right))


cdef inline uint32_t find(Table table, uint32_t left, uint32_t right, uint32_t* id) noexcept nogil:
    """Return the pair's priority, or NO_MERGE. Only a crowded slot, which is rare, branches."""
    cdef uint64_t symbols = <uint64_t>left << 32 | right
    cdef const Pair* pair = first_slot(table, left, right)
    while unlikely(select(pair.symbols != symbols, pair.id & CROWDED, 0)):
        pair = table.pairs + ((pair - table.pairs + 1) & table.mask)
    id[0] = pair.id & ~CROWDED
    return select(pair.symbols == symbols, pair.priority, NO_MERGE)


cdef inline void start(Table table, Job* job, const uint32_t* symbols) noexcept nogil:
    cdef size_t at, n = job.count
    cdef uint32_t left, right
    cdef LowPair low
    for at in range(16):
        job.candidates[at] = NO_MERGE
    if n >= 16:
        for at in range(16, JOB_SYMBOLS + 2):
            job.candidates[at] = NO_MERGE
    job.alive = UINT64_MAX >> (JOB_SYMBOLS - n)
    job.ids[0] = job.ids[n + 1] = EDGE
    job.ids[n] = symbols[n - 1]
    for at in range(1, n):
        left, right = symbols[at - 1], symbols[at]
        job.ids[at] = left
        if (left | right) < LOW_IDS:
            low = table.low_pairs[left * LOW_IDS + right]
            job.candidates[at], job.merged[at] = (low.priority ^ NO_MERGE) | at, low.id
        else:
            job.candidates[at] = find(table, left, right, &job.merged[at]) | at


cdef inline bint choose(Job* job) noexcept nogil:
    """Find the next merge, if there is one. Quadratic, but with no branch to mispredict."""
    cdef uint32_t best = least_of_16(job.candidates)
    cdef size_t at = 16
    while unlikely(at < job.count):
        best = min(best, least_of_16(&job.candidates[at]))
        at += 16
    job.best = best
    return best < NO_MERGE


cdef inline void step(Job* job) noexcept nogil:
    """Apply the chosen merge."""
    cdef size_t at = job.best & ((1 << POSITION_BITS) - 1)
    cdef uint64_t later = job.alive & (UINT64_MAX << 1 << at)
    job.before = 63 - leading_zeros(job.alive & ~(UINT64_MAX << at))
    job.at, job.after = at, lowest_bit(later & (later - 1))
    job.alive ^= later & -later
    job.ids[at], job.candidates[lowest_bit(later)] = job.merged[at], NO_MERGE


cdef inline void find_new_pairs(Table table, Job* job) noexcept nogil:
    cdef size_t before = job.before, at = job.at
    cdef uint32_t left = job.ids[before], id = job.ids[at], right = job.ids[job.after]
    job.candidates[before] = find(table, left, id, &job.merged[before]) | before
    job.candidates[at] = find(table, id, right, &job.merged[at]) | at


cdef inline size_t collect(const Job* job, uint32_t* tokens) noexcept nogil:
    cdef uint64_t alive = job.alive ^ (1 | <uint64_t>2 << job.count)
    cdef size_t n = 0
    while alive:
        tokens[n] = job.ids[lowest_bit(alive)]
        alive &= alive - 1
        n += 1
    return n


cdef struct Link:
    uint32_t before, after
    uint32_t id
    uint32_t merged  # What it makes with the symbol after.


cdef Py_ssize_t merge_long(Table table, uint32_t* symbols, size_t n) except -1 nogil:
    """Merge with a tournament tree of `size` leaves, ordered by priority and then position."""
    if n > UINT32_MAX - 2:
        with gil:
            raise MemoryError(f"cannot merge {n} symbols at once")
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

    while tree[1] >> 32 < NO_MERGE:
        at = <uint32_t>tree[1]
        gone = links[at].after
        links[at].id, links[at].after = links[at].merged, links[gone].after
        links[links[at].after].before = at
        replay(tree, size + gone, UINT64_MAX)
        replay(tree, size + at, candidate(table, links, at))
        replay(tree, size + links[at].before, candidate(table, links, links[at].before))

    at, n = 1, 0
    while at < size - 1:
        symbols[n] = links[at].id
        at, n = links[at].after, n + 1
    free(memory.data)
    return n


cdef inline uint64_t candidate(Table table, Link* links, size_t at) noexcept nogil:
    cdef uint32_t right = links[links[at].after].id
    return <uint64_t>find(table, links[at].id, right, &links[at].merged) << 32 | at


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

    A sequence of tokens is correct exactly when every two adjacent tokens are correct for their own
    text. So if the first token taken back comes out again, the tokens before it can be kept.
    """
    cdef size_t taken = 2 * width, first, at, count
    while True:
        first = out.size - min(taken, out.size - run_start)
        window.size, at = 0, first
        while at < out.size:
            spell(table, id_at(out.data + at, width), window)
            at += width
        memcpy(reserve(window, 4 * n), symbols, 4 * n)
        count = table.merge(<uint32_t*>window.data, window.size // 4 + n)
        if first == run_start or id_at(window.data, 4) == id_at(out.data + first, width):
            out.size = first
            return append_ids(out, width, <uint32_t*>window.data, count)
        taken *= 2


cdef int spell(Merges table, uint32_t id, Buffer* window) except -1 nogil:
    """Append the symbols from which `id` was merged."""
    while table.parts[id] != VACANT:
        spell(table, table.parts[id] >> 32, window)
        id = <uint32_t>table.parts[id]
    return append_ids(window, 4, &id, 1)
