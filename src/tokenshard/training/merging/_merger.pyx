"""Weighted byte-pair merging over the segments of one band.

Each pair lists the cells where it has started; the lists are only added to, and checked when used.
So a merge costs as much as the pair is common, however long the segments are.

Where there are several languages, a token's high bits say which it is in. So each language has
pairs of its own, and a queue of its own, while a merge applies to all of them.
"""

cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from tokenshard.tokenizers.core._simd cimport prefetch
from tokenshard.training._memory cimport Reserve
from tokenshard.training._pairs cimport END, Pair, Pairs, fetch_item, fetch_slot, find, get
from tokenshard.training.counting._table cimport Table
from tokenshard.training.merging._queue cimport Candidate, Queue
from tokenshard.training.merging._segments cimport (
    HOLE, IS_SEQUENCE, SEEN, Cell, Part, Segments, following, holds, preceding, put, weight_at
)

import numpy as np

from tokenshard.training.budget import FullError

cdef enum:
    HEADER = 2  # A list of places starts with the previous list of its pair, and its length.
    AHEAD = 32  # Places between the prefetch of a cell and its use.
    SCRAP = 256  # A spare list that is shorter than this is given up once it is too short.
    HUGE_PAGE = 1 << 21

cdef struct Arrival:
    uint32_t change
    uint32_t place

cdef size_t MOST_ROOM = 1ULL << 33  # Places are 32 bits wide.


@cython.final
cdef class Merger:
    """Merges within the segments of `table`, which `Segments` lays out in `parts`.

    `floors` has a count for each language. A pair that reaches its floor in none is forgotten, so
    above a floor of 1 no step may add to the count of a pair that exists. If `overlapping`, `aaa`
    counts (a, a) twice. Ties are broken as `Queue` does, and `spellings` must hold a token before
    it is made.
    """

    cdef Segments segments
    cdef Reserve place_memory, arrival_memory
    cdef size_t room
    cdef const int64_t[::1] floors
    cdef size_t languages
    cdef int token_bits
    cdef uint32_t plain  # Masks a token's language off.
    cdef bint overlapping
    cdef uint32_t highest_token
    cdef Cell* cells
    cdef Pairs pairs
    cdef list queues
    cdef size_t queue_bytes
    cdef readonly object saved  # For each language, the weight of all the merges made.
    cdef int64_t[::1] saved_view
    cdef uint32_t* places
    cdef size_t places_end
    cdef size_t spare  # A chain of lists that a merge has finished with, to hold new ones.
    # What the step under way has done, until `commit` applies it.
    cdef Pairs changes
    cdef Pairs hot  # With several languages: the changes, less their language, to be kept.
    cdef Arrival* arrivals
    cdef size_t arrival_count, most_arrivals
    cdef uint64_t merged
    cdef bint completed

    def __init__(self, Table table, size_t room, floors, bint overlapping, list spellings=None,
                 bytes order=None, const uint32_t[::1] widths=None, int token_bits=31,
                 size_t parts=1):
        self.room, self.overlapping = min(room, MOST_ROOM), overlapping
        self.floors, self.languages = np.array(floors, np.int64), len(floors)
        self.token_bits, self.plain = token_bits, (1U << token_bits) - 1
        self.saved_view = self.saved = np.zeros(self.languages, np.int64)
        self.changes, self.hot = Pairs(self.room), Pairs(self.room)
        self.queues = [Queue(self.room, spellings, order) for _ in floors]
        self.place_memory, self.arrival_memory = Reserve(self.room), Reserve(self.room)
        self.places = <uint32_t*>self.place_memory.start
        self.arrivals = <Arrival*>self.arrival_memory.start
        self.places_end = 1  # Zero ends a chain of lists, and takes what is not listed.
        self.segments = Segments(table, self.room, widths, parts)
        self.cells = self.segments.cells
        self.index()

    @property
    def footprint(self):
        return self.footprint_after(0, 0)

    cdef size_t footprint_after(self, size_t arrivals, size_t changes) noexcept:
        """Return the most bytes resident after a step that starts and changes so many pairs."""
        return (
            self.segments.footprint()
            + sizeof(uint32_t) * (self.places_end + arrivals + HEADER * changes)
            + sizeof(Arrival) * max(self.most_arrivals, arrivals)
            + self.pairs.footprint(changes)
            + self.changes.footprint(changes)
            + (self.hot.footprint(changes) if self.languages > 1 else 0)
            + self.queue_bytes + sizeof(Candidate) * changes
        )

    cdef int require(self, size_t arrivals, size_t changes) except -1:
        if self.footprint_after(arrivals, changes) > self.room:
            raise FullError
        return 0

    cdef int index(self) except -1:
        """Add up the parts' pairs, and give each that may be merged one list of just its size."""
        cdef Part part = self.segments.parts[0]
        cdef Pair* pair
        cdef Pair* own
        cdef size_t i
        self.pairs, self.highest_token = part.pairs, part.highest_token
        others = self.segments.parts[1:]
        cdef size_t lent = sum([part.pairs.footprint(0) for part in others])
        self.room -= lent
        for part in others:
            self.highest_token = max(self.highest_token, part.highest_token)
            for i in range(part.pairs.size):
                self.require(0, 1)
                own = part.pairs.items + min(i + AHEAD, part.pairs.size - 1)
                fetch_slot(self.pairs, own.left, own.right)
                own = part.pairs.items + i
                pair = get(self.pairs, own.left, own.right)
                pair.count, pair.listed = pair.count + own.count, pair.listed + own.listed
                own.places = pair - self.pairs.items
        for i in range(self.pairs.size):
            pair = self.pairs.items + i
            if self.languages > 1 or pair.count >= self.floors[0]:
                pair.places = self.allot(HEADER + pair.listed)
                self.require(0, 1)
                self.places[pair.places + 1], pair.listed = pair.listed, self.places_end
                self.offer(pair, pair.count)
            else:
                pair.listed = 0
        for part in others:  # Each takes its share from the end of the list.
            for i in range(part.pairs.size):
                own = part.pairs.items + i
                pair = self.pairs.items + own.places
                own.listed, pair.listed = pair.listed, pair.listed and pair.listed - own.listed
        self.segments.list_places(self.place_memory)
        self.room += lent
        return 0

    cdef inline void offer(self, const Pair* pair, int64_t count) noexcept:
        cdef size_t language = pair.left >> self.token_bits, before
        cdef Queue queue
        if count >= self.floors[language]:
            queue = <Queue>self.queues[language]
            before = queue.footprint()
            queue.push(Candidate(count, pair.left & self.plain, pair.right & self.plain))
            self.queue_bytes += queue.footprint() - before
            if language and before <= HUGE_PAGE // 2 < queue.footprint():
                self.queue_bytes += HUGE_PAGE  # Many queues, each rounded up, outgrow any margin.

    cdef inline void depart(self, uint32_t left, uint32_t right, int64_t weight) noexcept:
        """Note that one of these pairs is about to go."""
        if left != END and right != END:
            get(self.changes, left, right).count -= weight

    cdef inline void arrive(self, uint32_t left, uint32_t right, int64_t weight,
                            size_t at) noexcept:
        """Note that this pair now starts at `at`."""
        cdef Pair* change
        if left != END and right != END:
            change = get(self.changes, left, right)
            change.count += weight
            change.listed += 1
            self.arrivals[self.arrival_count] = Arrival(change - self.changes.items, at)
            self.arrival_count += 1

    cdef void commit(self) noexcept:
        """Apply the changes. Each one's `places` becomes where to list its arrivals."""
        cdef bint shared = self.languages > 1
        cdef int64_t floor = 1 if shared else self.floors[0]
        cdef Pairs pairs = self.pairs, changes = self.changes
        cdef Pair* change
        cdef Pair* pair
        cdef size_t start, i
        for i in range(changes.size if shared else 0):
            change = changes.items + i
            if change.count >= self.floors[change.left >> self.token_bits]:
                get(self.hot, change.left & self.plain, change.right & self.plain)
        for i in range(changes.size):
            fetch_slot(pairs, changes.items[i].left, changes.items[i].right)
        for i in range(changes.size):
            fetch_item(pairs, changes.items[i].left, changes.items[i].right)
        for i in range(changes.size):
            change = changes.items + i
            if change.count >= floor and (not shared or self.is_hot(change)):
                pair = get(pairs, change.left, change.right)
            else:
                pair = find(pairs, change.left, change.right)
            if pair == NULL:
                continue
            pair.count += change.count
            if change.listed and pair.count >= floor:
                start = self.allot(HEADER + change.listed)
                self.places[start], self.places[start + 1] = pair.places, change.listed
                pair.places, change.places = start, start + HEADER
                self.offer(pair, pair.count)
        for i in range(self.arrival_count):
            change = changes.items + self.arrivals[i].change
            self.places[change.places] = self.arrivals[i].place
            change.places += change.places != 0
        self.most_arrivals = max(self.most_arrivals, self.arrival_count)
        self.arrival_count = 0
        changes.clear()
        if shared:
            self.hot.clear()

    cdef inline size_t allot(self, size_t size) noexcept:
        """Return where in `places` a new list may go: in a spare list if it fits, or at the end."""
        while self.spare and self.places[self.spare + 1] < min(size, <size_t>SCRAP):
            self.spare = self.places[self.spare]
        if self.spare and self.places[self.spare + 1] >= size:
            self.places[self.spare + 1] -= size
            return self.spare + HEADER + self.places[self.spare + 1]
        self.places_end += size
        return self.places_end - size

    cdef inline bint is_hot(self, const Pair* pair) noexcept:
        return find(self.hot, pair.left & self.plain, pair.right & self.plain) != NULL

    cdef int64_t count_apart(self, const Pair* pair) noexcept:
        """Count how often a pair of equal tokens occurs without overlapping."""
        cdef int64_t count = 0
        cdef size_t places, at, length, i
        cdef bint counting
        for counting in (True, False):  # A place can be listed twice: mark it, then clean up.
            places = pair.places
            while places:
                for i in range(self.places[places + 1]):
                    at = self.places[places + HEADER + i]
                    if not counting:
                        self.cells[at].label &= ~SEEN
                    elif starts_run(self.cells, at, pair.left) and not self.cells[at].label & SEEN:
                        length = run_length(self.cells, at)
                        count += weight_at(self.segments, at) * <int64_t>(length // 2)
                        self.cells[at].label |= SEEN
                places = self.places[places]
        return count

    def pop(self, uint32_t language=0):
        """Take the best (count, left, right) from a queue, or None if all are below its floor."""
        cdef Queue queue = self.queues[language]
        cdef uint32_t tag = language << self.token_bits
        cdef Candidate best
        cdef Pair* pair
        cdef int64_t count
        while queue.size:
            best = queue.pop()  # Its count may have fallen since it was queued.
            pair = find(self.pairs, best.left | tag, best.right | tag)
            count = pair.count
            if best.left == best.right and count >= best.count and not self.overlapping:
                count = self.count_apart(pair)
            if count == best.count:
                return best.count, best.left, best.right
            if count < best.count:  # Had it risen, it would have been queued again.
                self.offer(pair, count)
        return None

    def merge(self, uint32_t left, uint32_t right, uint32_t token):
        """Merge a pair. Return the weight merged, and whether a sequence became one token."""
        cdef Pair* pair
        cdef size_t language, places, listed = 0
        cdef uint32_t tag = 0
        cdef uint64_t total = 0
        for language in range(self.languages):
            tag = language << self.token_bits
            pair = find(self.pairs, left | tag, right | tag)
            places = 0 if pair == NULL else pair.places
            while places:
                listed += self.places[places + 1]
                places = self.places[places]
        self.highest_token = max(self.highest_token, token | tag)
        self.require(2 * listed, 4 * min(listed, <size_t>self.highest_token))
        self.completed = False
        for language in range(self.languages):
            tag = language << self.token_bits
            pair = find(self.pairs, left | tag, right | tag)
            if pair != NULL:
                self.merge_pair(pair, token | tag)
                self.saved_view[language] += self.merged
                total += self.merged
        self.commit()
        return total, self.completed

    cdef void merge_pair(self, Pair* pair, uint32_t token) noexcept:
        cdef uint32_t left = pair.left, right = pair.right
        cdef size_t places = pair.places, listed, i
        cdef const uint32_t* place
        self.merged = pair.places = 0
        self.spare = places
        while places:
            place, listed = &self.places[places + HEADER], self.places[places + 1]
            for i in range(min(listed, <size_t>AHEAD)):
                fetch_around(self.cells + place[i])
            for i in range(listed):
                fetch_around(self.cells + place[min(i + AHEAD, listed - 1)])
                if holds(self.cells, place[i], left, right):
                    self.merge_run(place[i], left, right, token)
            places = self.places[places]
        pair.count -= self.merged

    cdef inline void merge_run(self, size_t at, uint32_t left, uint32_t right,
                               uint32_t token) noexcept:
        """Merge at `at`. A run of equal tokens pairs up from its left, so it is merged whole."""
        if left != right:
            self.merge_at(at, token)
            return
        while self.cells[preceding(self.cells, at)].token == left:
            at = preceding(self.cells, at)
        while holds(self.cells, at, left, right):
            at = self.merge_at(at, token)

    cdef inline size_t merge_at(self, size_t at, uint32_t token) noexcept:
        cdef size_t before = preceding(self.cells, at), second = following(self.cells, at)
        cdef size_t after = following(self.cells, second)
        cdef uint32_t left = self.cells[at].token, right = self.cells[second].token
        cdef uint32_t outer_left = self.cells[before].token, outer_right = self.cells[after].token
        cdef uint32_t label = self.cells[at].label
        cdef int64_t weight = weight_at(self.segments, at)
        self.cells[second].token = HOLE
        put(self.cells, at, after, token, label)
        self.depart(outer_left, left, weight)
        self.arrive(outer_left, token, weight, before)
        self.depart(right, outer_right, weight)
        self.arrive(token, outer_right, weight, at)
        self.merged += weight
        if outer_left == END and outer_right == END:
            self.completed |= label & IS_SEQUENCE != 0
        return after

    def split(self, uint32_t token, uint32_t left, uint32_t right, size_t left_width):
        """Replace `token` by `left` and `right`. This needs a floor of 1, and `widths`."""
        cdef size_t found = 0, first = 0, at, before, after
        cdef uint32_t label
        cdef int64_t weight
        for at in range(self.segments.cell_count - 1, 0, -1):
            if self.cells[at].token == token:
                found, first = found + 1, at
        self.highest_token = max(self.highest_token, left, right)
        self.require(3 * found, 1 + 4 * min(found, <size_t>self.highest_token))
        at = first
        while found:
            if self.cells[at].token == token:
                before, after = preceding(self.cells, at), following(self.cells, at)
                label, weight = self.cells[at].label, weight_at(self.segments, at)
                put(self.cells, at, at + left_width, left, label)
                put(self.cells, at + left_width, after, right, label)
                self.depart(self.cells[before].token, token, weight)
                self.depart(token, self.cells[after].token, weight)
                self.arrive(self.cells[before].token, left, weight, before)
                self.arrive(left, right, weight, at)
                self.arrive(right, self.cells[after].token, weight, at + left_width)
                found -= 1
            at += 1
        self.commit()

    def finish(self):
        """Return what `Segments.finish` does, dropping the index to make room for it."""
        self.pairs = self.changes = self.hot = self.queues = None
        self.place_memory = self.arrival_memory = None
        return self.segments.finish()


cdef inline void fetch_around(const Cell* cell) noexcept:
    """Start loading a cell and its neighbours, which may be in another cache line."""
    prefetch(cell - 2)
    prefetch(cell + 6)


cdef inline bint starts_run(const Cell* cells, size_t at, uint32_t token) noexcept:
    return cells[at].token == token and cells[preceding(cells, at)].token != token


cdef size_t run_length(const Cell* cells, size_t at) noexcept:
    cdef uint32_t token = cells[at].token
    cdef size_t length = 0
    while cells[at].token == token:
        at, length = following(cells, at), length + 1
    return length
