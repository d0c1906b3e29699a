"""A model's user-defined symbols and normalization rules. In both, the longest match wins."""

cimport cython
from libc.stdint cimport uint8_t, uint32_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from tokenshard.tokenizers.core._characters cimport character_length, code_point

cdef enum:
    MAX_MATCHES = 32  # sentencepiece considers at most this many nested matches at one position.
    HAS_LEAF = 1 << 8
    VALUE_MASK = 0x7FFFFFFF


@cython.final
cdef class Symbols:
    """User-defined symbols, from a dict of their bytes to their ids."""

    def __cinit__(self, dict ids not None):
        cdef bytes text
        self.texts = sorted(filter(None, ids))
        self.sorted = <Symbol*>calloc(len(ids) + 1, sizeof(Symbol))
        if self.sorted == NULL:
            raise MemoryError("cannot allocate the user-defined symbols")
        for text in self.texts:
            self.sorted[self.count] = Symbol(text, len(text), ids[text])
            self.first_bytes[<uint8_t>text[0]] = True
            self.count += 1

    def __dealloc__(self):
        free(self.sorted)

    cdef Match match(self, const uint8_t* text, size_t length) noexcept nogil:
        """Return the longest symbol that starts the text. The match's value is its id."""
        cdef Match found = Match(0, 0)
        cdef size_t low = 0, high = self.count, depth = 0
        # Symbols low to high share the text's first `depth` bytes, and are longer.
        while low < high and depth < length:
            low = first_from(self.sorted, low, high, depth, text[depth])
            high = first_from(self.sorted, low, high, depth, text[depth] + 1)
            depth += 1
            if low < high and self.sorted[low].length == depth:
                found = Match(depth, self.sorted[low].id)
                low += 1
        return found


cdef size_t first_from(
    const Symbol* symbols, size_t low, size_t high, size_t depth, int byte
) noexcept nogil:
    cdef size_t middle
    while low < high:
        middle = (low + high) // 2
        if symbols[middle].text[depth] < byte:
            low = middle + 1
        else:
            high = middle
    return low


cdef struct Cursor:
    # A child's index is `children` xor its byte. The leaf's index is `children` itself.
    size_t children
    bint has_leaf


@cython.final
cdef class CharsMap:
    """A normalizer's table: a byte count, a double-array trie of that size, then replacements.

    Every index is checked as it is used, so a damaged trie cannot lead outside the table.
    """

    def __cinit__(self, bytes blob not None):
        if not blob:
            return
        cdef size_t trie_size = int.from_bytes(blob[:4], "little")
        if trie_size % 4 or not 4 <= trie_size < len(blob) - 4 or not blob.endswith(b"\0"):
            raise ValueError("the normalizer's table is cut short")
        try:
            blob[4 + trie_size:].decode()
        except UnicodeDecodeError as error:
            raise ValueError("the normalizer's table is not UTF-8") from error
        self.blob = blob
        self.nodes, self.node_count = <const uint8_t*>blob + 4, trie_size // 4
        self.replacements = self.nodes + trie_size
        self.replacements_size = len(blob) - 4 - trie_size

    cdef Match match(self, const uint8_t* text, size_t length) noexcept nogil:
        """Return the longest match at the text's start. Its value indexes `replacements`."""
        cdef Match found = Match(0, 0)
        cdef Cursor cursor = root(self)
        cdef size_t depth = 0, matches = 0
        while depth < length and matches < MAX_MATCHES and descend(self, &cursor, text[depth]):
            depth += 1
            if cursor.has_leaf:
                found = Match(depth, node(self, cursor.children) & VALUE_MASK)
                matches += 1
        return found if found.value < self.replacements_size else Match(0, 0)

    cdef int mark_roles(self, uint8_t* roles) except -1:
        """Add STARTS and CONTINUES to the roles of the first PLANE characters."""
        cdef uint8_t spelling[8]
        memset(spelling, 0, sizeof(spelling))
        mark_characters(self, roles, root(self), spelling, 0, STARTS, set())
        return 0


cdef inline uint32_t node(CharsMap table, size_t index) noexcept nogil:
    # An index out of range gives a node with no label and no valid value.
    cdef uint32_t value = 0xFFFFFFFFU
    if index < table.node_count:
        memcpy(&value, table.nodes + 4 * index, 4)
    return value


cdef inline size_t offset(uint32_t node) noexcept nogil:
    return <size_t>(node >> 10) << ((node & 1 << 9) >> 6)


cdef inline Cursor root(CharsMap table) noexcept nogil:
    return Cursor(offset(node(table, 0)), False)


cdef inline bint descend(CharsMap table, Cursor* cursor, uint8_t byte) noexcept nogil:
    cdef uint32_t child = node(table, cursor.children ^ byte)
    cursor.children ^= byte ^ offset(child)
    cursor.has_leaf = child & HAS_LEAF
    return child & 0x800000FFU == byte


cdef int mark_characters(
    CharsMap table, uint8_t* roles, Cursor cursor, uint8_t* spelling, size_t depth,
    uint8_t role, set visited,
) except -1:
    """Walk the keys' first characters (`role` STARTS) or their second ones (CONTINUES).

    `spelling` holds `depth` bytes of the present character.
    """
    cdef Cursor child
    cdef size_t length
    cdef int byte
    for byte in range(0x80 if depth else 0, 0xC0 if depth else 0xF0):
        child = cursor
        if depth == 0 and 0x80 <= byte < 0xC0 or not descend(table, &child, byte):
            continue
        spelling[depth] = byte
        length = character_length(spelling[0])
        if child.has_leaf or role == CONTINUES and depth + 1 == length:
            mark_all(roles, spelling, depth + 1, role)
        if depth + 1 < length:
            mark_characters(table, roles, child, spelling, depth + 1, role, visited)
        elif role == STARTS and child.children not in visited:
            visited.add(child.children)
            mark_characters(table, roles, child, spelling + 4, 0, CONTINUES, visited)
    return 0


cdef void mark_all(uint8_t* roles, uint8_t* spelling, size_t depth, uint8_t role) noexcept:
    """Add `role` to every character whose UTF-8 starts with the first `depth` bytes of `spelling`.

    That is a single character, unless a key ends in the middle of one.
    """
    cdef size_t length = character_length(spelling[0]), i
    for i in range(depth, length):
        spelling[i] = 0x80
    for i in range(<size_t>1 << 6 * (length - depth)):
        roles[code_point(spelling, length) + i] |= role
