"""The band learner and its kernels against the plain twin, on text full of ties and repeats."""

import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.training import prose

from tokenshard.errors import InputError
from tokenshard.training import spill
from tokenshard.training.budget import MIB, Budget
from tokenshard.training.merging import bands, floors, reference
from tokenshard.training.merging.checkpoint import Checkpoint
from tokenshard.training.merging.lexicon import LONGEST_TOKEN, Lexicon, Merge, Rules
from tokenshard.training.merging.sweeps import Sweeper
from tokenshard.training.spill import END, Block

ALPHABET = [bytes([byte]) for byte in reversed(range(256))]
RULES = [
    Rules(),
    Rules(banned=[b"b ", b"aaa"], max_words=2),
    Rules(ties_by_spelling=True),
    Rules(overlapping=False, ties_by_bytes=True),
    Rules(overlapping=False, ties_by_bytes=True, tau=1.0),
    Rules(overlapping=False, ties_by_bytes=True, tau=0.7),
]


class Cramped(Budget):
    """A budget that gives a band's tables only `room` bytes, so that small text overflows."""

    def __init__(self, room):
        super().__init__(None)
        self.room = room

    def free(self):
        return self.room


@pytest.fixture(autouse=True)
def narrow_bands(monkeypatch):
    """Treat small text as large. A sweep's buffers alone would exceed a cramped budget."""
    monkeypatch.setattr(floors, "BYTES_A_TOKEN", 1000)
    monkeypatch.setattr(floors, "WIDEST", 3.0)
    monkeypatch.setattr(bands, "_PART_SEGMENTS", 4)
    sweep = Sweeper._sweep
    monkeypatch.setattr(Sweeper, "_sweep", lambda *given: sweep(*given[:2], 1, 2**30, given[4]))


def learn(text, rules, size, room, threads=1, tokens=ALPHABET, folder=None):
    lexicon = Lexicon(tokens, size)

    def write_text(writer):
        entries = list(text.items())
        for part in (entries[::2], entries[1::2]):
            numbers = [n for word, _ in part for n in [*map(lexicon.numbers.get, word), END]]
            weights = np.array([weight for _, weight in part], np.uint64)
            writer.write(Block(np.array(numbers, np.uint32), weights))
        return 0

    with tempfile.TemporaryDirectory() as scratch:
        stage = bands.Stage("test", lexicon, rules, write_text)
        bands.learn(stage, folder or Path(scratch), Cramped(room), threads)
    spelled = lexicon.spellings
    return [
        ((spelled[step.left], spelled[step.right]), step.frequency, step.completes)
        if isinstance(step, Merge)
        else spelled[step.token]
        for step in lexicon.steps
    ]


def word_counts(seed):
    words = " ".join(prose(seed, docs=20)).encode().split()
    return Counter(reference.as_bytes(b" " + word) for word in words)


chunks = st.tuples(st.text("ab c", min_size=1, max_size=3), st.integers(1, 6))
words = st.lists(chunks, min_size=1, max_size=5).map(
    lambda parts: reference.as_bytes("".join(text * times for text, times in parts).encode())
)
heavy = st.integers(2**29 - 2, 2**29 + 1) | st.integers(2**32 - 2, 2**40)
weights = st.integers(1, 4) | st.integers(1, 300) | heavy
rooms = st.sampled_from([120_000, 64 * MIB])
texts = st.dictionaries(words, weights, max_size=25).map(Counter)


@pytest.mark.parametrize("rules", RULES, ids=range(len(RULES)))
@settings(max_examples=30)
@given(text=texts, merges=st.integers(0, 60), room=rooms, threads=st.integers(1, 3))
def test_learner_agrees_with_its_twin(rules, text, merges, room, threads):
    expected = reference.train(text, ALPHABET, 256 + merges, rules)
    assert learn(text, rules, 256 + merges, room, threads) == expected


@pytest.mark.parametrize("rules", RULES, ids=range(len(RULES)))
def test_threads_and_budget_never_change_a_merge(rules):
    text = word_counts(1)
    expected = reference.train(text, ALPHABET, 350, rules)
    for room, threads in [(110_000, 1), (150_000, 3), (400_000, 2), (64 * MIB, 2)]:
        assert learn(text, rules, 350, room, threads) == expected


@settings(max_examples=30)
@given(
    text=st.dictionaries(
        st.lists(st.sampled_from([b"a", b"b", b"ab", b"ba", b"aa"]), min_size=1).map(tuple),
        st.integers(1, 200),
    )
)
def test_a_token_made_in_two_ways_pools_its_pairs(text):
    tokens = [b"a", b"b", b"ab", b"ba", b"aa"]
    expected = reference.train(Counter(text), tokens, 30, Rules())
    assert learn(text, Rules(), 30, 60_000, tokens=tokens) == expected


def test_counts_above_32_bits_are_told_apart():
    text = {(b"a", b"b"): 2**32 + 1, (b"c", b"d"): 2**33, (b"e", b"f"): 5, (b"c", b"d", b"e"): 1}
    steps = learn(text, Rules(), 259, 64 * MIB)
    assert [frequency for _, frequency, _ in steps] == [2**33 + 1, 2**32 + 1, 5]


def test_more_tokens_than_16_bits_hold():
    tokens = [b"%d," % number for number in range(70_000)]
    text = Counter({tuple(tokens[-n % 7 - 8 :: n]) * 3: n for n in range(1, 9)})
    expected = reference.train(text, tokens, 70_010, Rules())
    assert learn(text, Rules(), 70_010, 30_000, tokens=tokens) == expected


def test_no_token_outgrows_the_limit(capsys):
    steps = learn({(b"a",) * 2**13: 1}, Rules(), 300, 64 * MIB)
    assert max(len(left + right) for (left, right), _, _ in steps) == LONGEST_TOKEN
    assert f"over {LONGEST_TOKEN} bytes" in capsys.readouterr().err


def test_a_tie_that_cannot_fit_is_refused():
    with pytest.raises(InputError, match=r"\d+M is enough"):
        learn({(b"a",) * 50_000: 1}, Rules(), 300, 100_000)


def test_deleting_at_every_merge_is_exact_until_the_steps_run_out(monkeypatch):
    text = {reference.as_bytes(word): 1 for word in (b"abc", b"abd", b"abe", b"cab")}
    rules = Rules(False, True, tau=0.01)
    assert learn(text, rules, 300, 64 * MIB) == reference.train(text, ALPHABET, 300, rules)
    monkeypatch.setattr(bands, "_MOST_STEPS_A_TOKEN", 0)
    with pytest.raises(InputError, match="Raise tau"):
        learn(text, rules, 300, 64 * MIB)


@pytest.mark.parametrize("rules", [RULES[0], RULES[-1]], ids=["plain", "deletions"])
def test_an_interrupted_stage_resumes_from_its_last_band(tmp_path, monkeypatch, rules):
    text, save = word_counts(2), Checkpoint.save
    expected = learn(text, rules, 400, 64 * MIB)

    def save_then_die(checkpoint, folder):
        save(checkpoint, folder)
        if checkpoint.ceiling:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save", save_then_die)
    learned = []
    while True:
        try:
            steps = learn({} if learned else text, rules, 400, 120_000, folder=tmp_path)
            break
        except KeyboardInterrupt:
            learned.append(len(Checkpoint.load(tmp_path).steps))
    assert steps == expected
    assert len(learned) > 3
    assert learned == sorted(set(learned))
    assert not list(tmp_path.rglob("*.spill"))


@pytest.mark.parametrize("rules", [RULES[0], RULES[-1]], ids=["plain", "deletions"])
def test_the_disk_holds_one_copy_and_a_kill_between_files_loses_nothing(
    tmp_path, monkeypatch, rules
):
    text, unlink, held = word_counts(2), Path.unlink, []
    expected = learn(text, rules, 330, 64 * MIB)
    monkeypatch.setattr(spill, "BLOCK_TOKENS", 500)
    monkeypatch.setattr(spill, "_SMALLEST_FILE", 100)

    def die_at_every_fifth_file(path, **options):
        if path.suffix == ".spill":
            held.append(len(list(tmp_path.rglob("*.spill"))))
            if len(held) % 5 == 0:
                raise KeyboardInterrupt
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", die_at_every_fifth_file)
    steps = None
    while steps is None:
        with suppress(KeyboardInterrupt):
            steps = learn(text, rules, 330, 120_000, folder=tmp_path)
    assert steps == expected
    assert len(held) > 10
    assert len(set(held)) == 1


def test_floors_found_by_trial_change_no_merge(monkeypatch):
    text = word_counts(3)
    expected = learn(text, Rules(), 330, 64 * MIB)
    monkeypatch.setattr(spill, "BLOCK_TOKENS", 100)
    monkeypatch.setattr(spill, "_SMALLEST_FILE", 100)
    monkeypatch.setattr(floors, "_TRIAL_PART", 4)
    assert learn(text, Rules(), 330, 120_000) == expected


@given(
    sequences=st.lists(st.lists(st.integers(1, 3) | st.integers(1, 2**31), max_size=9), min_size=1),
    base=st.sampled_from([0, 2**20]),
    weight=weights,
)
def test_a_spill_gives_back_what_was_written(sequences, base, weight):
    tokens = [n for each in sequences for n in [*(base + token for token in each), END]]
    counts = [weight + number for number in range(len(sequences))]
    with tempfile.TemporaryDirectory() as folder:
        with spill.writing(Path(folder, "a")) as writer:
            writer.write(Block(np.array(tokens, np.uint32), np.array(counts, np.uint64)))
        [block] = spill.Spill(Path(folder, "a")).blocks()
    assert (block.tokens.tolist(), block.weights.tolist()) == (tokens, counts)
