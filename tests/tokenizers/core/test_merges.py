import itertools
import random

import pytest

from tokenshard.tokenizers.core._merges import Merges


def plain_bpe(symbols, pairs):
    symbols = list(symbols)
    while True:
        neighbours = enumerate(itertools.pairwise(symbols))
        found = [(pairs[pair][0], at, pairs[pair][1]) for at, pair in neighbours if pair in pairs]
        if not found:
            return symbols
        _, at, merged = min(found)
        symbols[at : at + 2] = [merged]


def table_of(pairs, vocab_size):
    table = Merges(vocab_size, len(pairs))
    for (left, right), (rank, merged) in pairs.items():
        table.add_pair(left, right, rank, merged)
    return table


@pytest.mark.parametrize("seed", range(30))
def test_merging_agrees_with_plain_bpe_whatever_the_order_and_ties_of_ranks(seed):
    rng = random.Random(seed)
    letters, size = rng.randint(1, 4), rng.randint(5, 60)
    pairs = {}
    for merged in range(letters, size):
        pair = tuple(rng.randrange(rng.randint(1, merged)) for _ in "lr")
        pairs.setdefault(pair, (merged if seed % 2 else rng.randrange(12), merged))
    table = table_of(pairs, size)
    for length in [*range(6), 24, 25, 61, 62, 63, 64, 65, 200]:
        symbols = rng.choices(range(letters), k=length)
        expected = plain_bpe(symbols, pairs)
        assert table.apply(symbols) == expected
        assert table.apply(symbols, in_windows=True) == expected


def test_the_last_symbol_can_change_every_token_of_a_run():
    n = 301
    pairs = {(i, i + 1): (n - i, n + i) for i in range(n - 1)}
    table = table_of(pairs, 2 * n)
    for length in (n - 1, n):
        assert table.apply(range(length), in_windows=True) == plain_bpe(range(length), pairs)


def test_a_full_table_finds_every_pair():
    rng = random.Random(0)
    size = 100_000
    pairs = {(rng.randrange(999), rng.randrange(999)): (i, size - 1 - i) for i in range(5000)}
    table = table_of(pairs, size)
    assert all(table.apply(pair) == [merged] for pair, (_, merged) in pairs.items())


@pytest.mark.parametrize("merge", [(0, 9, 0, 2), (0, 1, 2**24, 2), (0, 1, 0, 1), (1, 1, 0, 3)])
def test_a_merge_that_does_not_fit_is_refused(merge):
    table = table_of({(0, 1): (0, 2)}, 4)
    with pytest.raises(ValueError, match="merge"):
        table.add_pair(*merge)
