"""Weighted byte-pair merging over the segments of one band.

The segments lie in one array of cells, with END between them. A token may cover several cells:
the first names it, and the second and last hold HOLE and the number of cells to skip. Each pair
lists the cells where it has started; the lists are only added to, and checked when used. So a
merge costs as much as the pair is common, however long the segments are.

Where there are several languages, a token's high bits say which it is in. So each language has
pairs of its own, and a queue of its own, while a merge applies to all of them.
"""

cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from tokenshard.tokenizers.core._simd cimport prefetch
from tokenshard.training._memory cimport Reserve
from tokenshard.training._pairs cimport END, Pair, Pairs
from tokenshard.training.merging._queue cimport Candidate, Queue
from tokenshard.training.counting._table cimport Entry, Table, first_entry, next_entry

import numpy as np

from tokenshard.training.budget import FullError

cdef extern from *:
    """
    #define HOLE 0x80000000u
    #define SEEN 0x80000000u
    """
    const uint32_t HOLE  # In Cell.token.
    const uint32_t SEEN  # In Cell.label, only while a run is being counted.

cdef enum:
    HEADER = 2  # A list of places starts with the previous list of its pair, and its length.
    AHEAD = 32  # Places between the prefetch of a cell and its use.
    SCRAP = 256  # A spare list that is shorter than this is given up once it is too short.
    HUGE_PAGE = 1 << 21
    LOAD_CELLS = 1 << 18  # Cells indexed at a time, which bounds the arrivals.

cdef enum:  # Parts of Cell.label.
    IS_SEQUENCE = 1 << 30
    IS_HEAVY = 1 << 29
    WEIGHT = IS_HEAVY - 1

cdef struct Cell:
    uint32_t token
    uint32_t label  # Its segment's weight, and flags. See `Merger.label_for`.

cdef struct Arrival:
    uint32_t change
    uint32_t place

cdef size_t MOST_ROOM = 1ULL << 33  # Places are 32 bits wide.


@cython.final
cdef class Merger:
    """Merges within the segments of `table`, whose values become their numbers.

    `floors` has a count for each language. A pair that reaches its floor in none is forgotten, so
    above a floor of 1 no step may add to the count of a pair that exists. If `overlapping`, `aaa`
    counts (a, a) twice. Ties are broken as `Queue` does, and `spellings` must hold a token before
    it is made. With `widths`, token t covers `widths[t]` cells, so that it can be split again.
    """

    cdef Reserve cell_memory
    cdef list index_memory
    cdef size_t room, cell_count, segment_count, heavy_count
    cdef const int64_t[::1] floors
    cdef size_t languages
    cdef int token_bits
    cdef uint32_t plain  # Masks a token's language off.
    cdef bint overlapping
    cdef uint32_t highest_token
    cdef Cell* cells
    cdef int64_t* heavy_weights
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
                 bytes order=None, const uint32_t[::1] widths=None, int token_bits=31):
        self.room, self.overlapping = min(room, MOST_ROOM), overlapping
        self.floors, self.languages = np.array(floors, np.int64), len(floors)
        self.token_bits, self.plain = token_bits, (1U << token_bits) - 1
        self.saved_view = self.saved = np.zeros(self.languages, np.int64)
        self.cell_memory, self.index_memory = Reserve(self.room), []
        self.pairs, self.changes = Pairs(self.room), Pairs(self.room)
        self.hot = Pairs(self.room)
        self.queues = [Queue(self.room, spellings, order) for _ in floors]
        self.cells = <Cell*>self.cell_memory.start
        self.places = <uint32_t*>self.reserve(self.room)
        self.arrivals = <Arrival*>self.reserve(self.room)
        self.places_end = 1  # Zero ends a chain of lists.
        self.segment_count = table.entries
        self.heavy_weights = <int64_t*>self.reserve(sizeof(int64_t) * table.entries)
        self.lay_out(table, widths)
        self.index()

    cdef void* reserve(self, size_t size) except NULL:
        cdef Reserve reserve = Reserve(size)
        self.index_memory.append(reserve)
        return reserve.start

    @property
    def footprint(self):
        return self.footprint_after(0, 0)

    cdef size_t footprint_after(self, size_t arrivals, size_t changes) noexcept:
        """Return the most bytes resident after a step that starts and changes so many pairs."""
        return (
            sizeof(Cell) * self.cell_count
            + sizeof(int64_t) * self.heavy_count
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

    cdef int lay_out(self, Table table, const uint32_t[::1] widths) except -1:
        cdef Entry* entry = first_entry(table)
        cdef const uint32_t* tokens
        cdef size_t most_cells = (self.room - min(self.footprint, self.room)) // sizeof(Cell)
        cdef bint is_sequence
        cdef uint32_t label
        cdef size_t at = 1, segment, length, width, i  # Cell 0 is an END.
        for segment in range(table.entries):
            tokens, length = <uint32_t*>(entry + 1), entry.size // sizeof(uint32_t)
            if at + self.heavy_count >= most_cells:
                raise FullError
            is_sequence = tokens[length - 1] == END
            label = self.label_for(entry.value, is_sequence)
            for i in range(length - is_sequence):
                width = 1 if widths is None else widths[tokens[i]]
                if at + width + self.heavy_count >= most_cells:
                    raise FullError
                self.put(at, at + width, tokens[i], label)
                self.highest_token = max(self.highest_token, tokens[i])
                at += width
            at += 1
            entry.value = segment
            entry = next_entry(entry)
        self.cell_count = at
        return 0

    cdef inline uint32_t label_for(self, uint64_t weight, bint is_sequence) noexcept:
        """Return the label of a segment's cells, which spares a merge a look-up of the weight.

        A weight that is too large for a label is put in `heavy_weights`, and the label says where.
        """
        if weight > WEIGHT:
            self.heavy_weights[self.heavy_count] = weight
            weight = IS_HEAVY | self.heavy_count
            self.heavy_count += 1
        return weight | (IS_SEQUENCE if is_sequence else 0)

    cdef inline int64_t weight_at(self, size_t at) noexcept:
        cdef uint32_t label = self.cells[at].label
        return self.heavy_weights[label & WEIGHT] if label & IS_HEAVY else label & WEIGHT

    cdef int index(self) except -1:
        cdef size_t at = 1, after, stop, i
        cdef size_t part = min(<size_t>LOAD_CELLS, self.room // 1024 + 1)
        while at < self.cell_count:
            self.require(part, part)
            stop = min(at + part, self.cell_count)
            while at < stop:
                after = at + 1
                if self.cells[at].token != END:
                    after = self.after(at)
                    self.arrive(at, after, self.weight_at(at))
                at = after
            self.commit(final=False)
        for i in range(self.pairs.size):
            if i % 1024 == 0:
                self.require(0, min(self.pairs.size - i, <size_t>1024))
            self.offer(&self.pairs.items[i], self.pairs.items[i].count)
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

    cdef inline void put(self, size_t at, size_t stop, uint32_t token, uint32_t label) noexcept:
        self.cells[at] = Cell(token, label)
        if stop > at + 1:
            self.cells[at + 1].token = self.cells[stop - 1].token = HOLE | (stop - at - 1)

    cdef inline size_t after(self, size_t at) noexcept:
        cdef uint32_t token = self.cells[at + 1].token
        return at + 1 + (token ^ HOLE if token & HOLE else 0)

    cdef inline size_t before(self, size_t at) noexcept:
        cdef uint32_t token = self.cells[at - 1].token
        return at - 1 - (token ^ HOLE if token & HOLE else 0)

    cdef inline bint holds(self, size_t at, uint32_t left, uint32_t right) noexcept:
        return self.cells[at].token == left and self.cells[self.after(at)].token == right

    cdef inline void depart(self, size_t at, size_t after, int64_t weight) noexcept:
        """Note that the pair in these two cells is about to go."""
        if self.cells[at].token != END and self.cells[after].token != END:
            self.changes.get(self.cells[at].token, self.cells[after].token).count -= weight

    cdef inline void arrive(self, size_t at, size_t after, int64_t weight) noexcept:
        """Note that the pair in these two cells is new."""
        cdef Pair* change
        if self.cells[at].token != END and self.cells[after].token != END:
            change = self.changes.get(self.cells[at].token, self.cells[after].token)
            change.count += weight
            change.places += 1
            self.arrivals[self.arrival_count] = Arrival(change - self.changes.items, at)
            self.arrival_count += 1

    cdef void commit(self, bint final) noexcept:
        """Apply the changes. Until the counts are `final`, no pair is forgotten or queued.

        Each change's `places` turns from the number of its arrivals into where to list them.
        """
        cdef bint shared = final and self.languages > 1
        cdef int64_t floor = self.floors[0] if final and not shared else 1
        cdef Pair* change
        cdef Pair* pair
        cdef size_t i, arrived, start
        for i in range(self.changes.size if shared else 0):
            change = &self.changes.items[i]
            if change.count >= self.floors[change.left >> self.token_bits]:
                self.hot.get(change.left & self.plain, change.right & self.plain)
        self.pairs.announce(self.changes)
        for i in range(self.changes.size):
            change = &self.changes.items[i]
            arrived, change.places = change.places, 0
            if change.count >= floor and (not shared or self.is_hot(change)):
                pair = self.pairs.get(change.left, change.right)
            else:
                pair = self.pairs.find(change.left, change.right)
            if pair == NULL:
                continue
            pair.count += change.count
            if arrived and pair.count >= floor:
                start = self.allot(HEADER + arrived)
                self.places[start], self.places[start + 1] = pair.places, arrived
                pair.places, change.places = start, start + HEADER
                if final:
                    self.offer(pair, pair.count)
        for i in range(self.arrival_count):
            change = &self.changes.items[self.arrivals[i].change]
            if change.places:
                self.places[change.places] = self.arrivals[i].place
                change.places += 1
        self.most_arrivals = max(self.most_arrivals, self.arrival_count)
        self.arrival_count = 0
        self.changes.clear()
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
        return self.hot.find(pair.left & self.plain, pair.right & self.plain) != NULL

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
                    elif self.starts_run(at, pair.left) and not self.cells[at].label & SEEN:
                        length = self.run_length(at)
                        count += self.weight_at(at) * <int64_t>(length // 2)
                        self.cells[at].label |= SEEN
                places = self.places[places]
        return count

    cdef inline bint starts_run(self, size_t at, uint32_t token) noexcept:
        return self.cells[at].token == token and self.cells[self.before(at)].token != token

    cdef size_t run_length(self, size_t at) noexcept:
        cdef uint32_t token = self.cells[at].token
        cdef size_t length = 0
        while self.cells[at].token == token:
            at = self.after(at)
            length += 1
        return length

    def pop(self, uint32_t language=0):
        """Take the best (count, left, right) from a queue, or None if all are below its floor."""
        cdef Queue queue = self.queues[language]
        cdef uint32_t tag = language << self.token_bits
        cdef Candidate best
        cdef Pair* pair
        cdef int64_t count
        while queue.size:
            best = queue.pop()  # Its count may have fallen since it was queued.
            pair = self.pairs.find(best.left | tag, best.right | tag)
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
            pair = self.pairs.find(left | tag, right | tag)
            places = 0 if pair == NULL else pair.places
            while places:
                listed += self.places[places + 1]
                places = self.places[places]
        self.highest_token = max(self.highest_token, token | tag)
        self.require(2 * listed, 4 * min(listed, <size_t>self.highest_token))
        self.completed = False
        for language in range(self.languages):
            tag = language << self.token_bits
            pair = self.pairs.find(left | tag, right | tag)
            if pair != NULL:
                self.merge_pair(pair, token | tag)
                self.saved_view[language] += self.merged
                total += self.merged
        self.commit(final=True)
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
                prefetch(&self.cells[place[i]])
            for i in range(listed):
                prefetch(&self.cells[place[min(i + AHEAD, listed - 1)]])
                if self.holds(place[i], left, right):
                    self.merge_run(place[i], left, right, token)
            places = self.places[places]
        pair.count -= self.merged

    cdef inline void merge_run(self, size_t at, uint32_t left, uint32_t right,
                               uint32_t token) noexcept:
        """Merge at `at`. A run of equal tokens pairs up from its left, so it is merged whole."""
        if left != right:
            self.merge_at(at, token)
            return
        while self.cells[self.before(at)].token == left:
            at = self.before(at)
        while self.holds(at, left, right):
            at = self.merge_at(at, token)

    cdef inline size_t merge_at(self, size_t at, uint32_t token) noexcept:
        cdef size_t before = self.before(at), second = self.after(at), after = self.after(second)
        cdef uint32_t label = self.cells[at].label
        cdef int64_t weight = self.weight_at(at)
        self.depart(before, at, weight)
        self.depart(second, after, weight)
        self.cells[second].token = HOLE
        self.put(at, after, token, label)
        self.arrive(before, at, weight)
        self.arrive(at, after, weight)
        self.merged += weight
        if self.cells[before].token == END and self.cells[after].token == END:
            self.completed |= label & IS_SEQUENCE != 0
        return after

    def split(self, uint32_t token, uint32_t left, uint32_t right, size_t left_width):
        """Replace `token` by `left` and `right`. This needs a floor of 1, and `widths`."""
        cdef size_t found = 0, first = 0, at, before, after
        cdef uint32_t label
        cdef int64_t weight
        for at in range(self.cell_count - 1, 0, -1):
            if self.cells[at].token == token:
                found, first = found + 1, at
        self.highest_token = max(self.highest_token, left, right)
        self.require(3 * found, 1 + 4 * min(found, <size_t>self.highest_token))
        at = first
        while found:
            if self.cells[at].token == token:
                before, after = self.before(at), self.after(at)
                label, weight = self.cells[at].label, self.weight_at(at)
                self.depart(before, at, weight)
                self.depart(at, after, weight)
                self.put(at, at + left_width, left, label)
                self.put(at + left_width, after, right, label)
                self.arrive(before, at, weight)
                self.arrive(at, at + left_width, weight)
                self.arrive(at + left_width, after, weight)
                found -= 1
            at += 1
        self.commit(final=True)

    def finish(self):
        """Return the segments as they now are, each with its END, and the bounds between them.

        It makes room for them by dropping the index, so the merger is of no further use.
        """
        cdef size_t segment, at, end = 0
        self.pairs = self.changes = self.hot = self.queues = self.index_memory = None
        tokens = np.empty(self.cell_count, np.uint32)
        starts = np.empty(self.segment_count + 1, np.uint32)
        cdef uint32_t[::1] token_view = tokens, start_view = starts
        at = 1
        for segment in range(self.segment_count):
            start_view[segment] = end
            while self.cells[at].token != END:
                token_view[end] = self.cells[at].token
                at, end = self.after(at), end + 1
            token_view[end] = END
            at, end = at + 1, end + 1
        start_view[self.segment_count] = end
        return tokens[:end], starts
