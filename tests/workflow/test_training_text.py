"""What the workflow trains a tokenizer on: huge text files, shares, languages and sweeps."""

import json
import shutil
from itertools import compress

import pytest
from support.steps import complete
from support.training import prose, train, write_documents

from tokenshard import load_tokenizer, targets
from tokenshard.config.loading import load_settings
from tokenshard.documents import Documents, base
from tokenshard.engine.steps import Build
from tokenshard.errors import InputError
from tokenshard.sources.chunks import hashes_of
from tokenshard.steps import counting
from tokenshard.training.languages import Languages

BPE = {"kind": "bpe", "vocab_size": 400}
LETTERS = {"de": "aeio", "el": "αειο", "ru": "аеио"}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(settings, name="mine", **config):
    """Return the rules that ran."""
    config = {"docs": "text", "num_val_docs": 0, "tokenizers": {name: settings}} | config
    return complete(f"tokenizers/{name}", **config)


def model(folder, name="mine"):
    return (folder / "data/tokenizers" / name / "tokenizer.json").read_bytes()


def expected(folder, docs, **settings):
    return train(folder, docs, **settings).files[0].read_bytes()


def language(name, seed=0, docs=100):
    return [text.translate(str.maketrans("aeio", LETTERS[name])) for text in prose(seed, docs)]


def write_languages(folder, valid=False):
    """A folder for each language, and a blend file that names them."""
    lists = {"train": [], "valid": []}
    for number, name in enumerate(LETTERS, 1):
        (folder / "text" / name).mkdir(parents=True)
        write_documents(folder / "text" / name / "0.jsonl", language(name, number, 60 * number))
        write_documents(folder / f"{name}.jsonl", language(name, 9, 20))
        lists["train"].append({"name": name, "path": f"text/{name}", "weight": 1})
        lists["valid"] += [{"name": name, "path": f"{name}.jsonl", "weight": 1}] * valid
    lists["valid"].reverse()
    (folder / "blend.json").write_text(json.dumps({k: v for k, v in lists.items() if v}))


def unreserved(path):
    """Return a file's documents, but for those that a blend may hold out by default."""
    [batch] = Documents.whole([path]).batches()
    texts = compress(Documents.whole([path]).texts(), hashes_of(batch) >= 2**64 // 100)
    write_documents(kept := path.with_name("kept"), list(texts))
    return Documents.whole([kept.rename(path.with_name("kept.jsonl"))])


def write_books(folder, count, docs=600):
    (folder / "text").mkdir()
    books = ["".join(prose(seed, docs)).replace("\r", "") for seed in range(count)]
    for number, book in enumerate(books):
        (folder / "text" / f"{number}.txt").write_text(book)
    return books


def lines_within(book, size):
    data = book.encode()[:size]
    return data[: data.rfind(b"\n") + 1].decode()


def test_each_text_file_gives_the_same_share_of_its_lines(tmp_path):
    books = write_books(tmp_path, 3)
    total = len("".join(books).encode())
    make(BPE | {"train_bytes": 90_000})
    heads = [lines_within(book, len(book.encode()) * 90_000 // total) for book in books]
    assert model(tmp_path) == expected(tmp_path, heads, **BPE)


def test_a_first_text_file_that_does_not_fit_is_cut_at_a_line_end(tmp_path):
    [book] = write_books(tmp_path, 1)
    make(BPE | {"train_bytes": 30_000})
    assert model(tmp_path) == expected(tmp_path, [lines_within(book, 30_000)], **BPE)


@pytest.mark.parametrize("train_on", [None, "blend.json"])
def test_a_file_too_large_to_encode_is_streamed_and_cut(tmp_path, train_on):
    [book] = write_books(tmp_path, 1, docs=50)
    short, unit = tmp_path / "text/0.txt", f"{book}\n".encode()
    with (tmp_path / "text/1.txt").open("wb") as file:
        file.writelines([unit] * (base.MAX_DOCUMENT_BYTES // len(unit) + 1))
    (tmp_path / "blend.json").write_text(
        '{"datasets": [{"name": "a", "path": "text/1.txt", "weight": 1}]}'
    )
    make(BPE | {"train_bytes": 100_000, "train_on": train_on})
    size = (tmp_path / "text/1.txt").stat().st_size
    (tmp_path / "text/1.txt").unlink()
    share = 1 if train_on else size / (size + short.stat().st_size)
    cut = lines_within(unit.decode() * 20, int(100_000 * share))
    assert model(tmp_path) == expected(tmp_path, [cut], **BPE)


@pytest.mark.parametrize(
    "settings", [{"kind": "superbpe"}, {"train_on": "blend.json", "parity": {}}]
)
def test_words_counted_in_many_jobs_give_the_same_model(tmp_path, monkeypatch, settings):
    write_languages(tmp_path, valid=True)
    assert "count_share" not in make(BPE | settings, range_size="8K")
    whole = model(tmp_path)
    shutil.rmtree(tmp_path / "data")
    monkeypatch.setattr(counting, "SHARE_BYTES", 20_000)
    assert make(BPE | settings, range_size="8K").count("count_share") >= 3
    assert model(tmp_path) == whole
    assert len(list((tmp_path / "data/.build/counts").iterdir())) == 1


@pytest.mark.parametrize("valid", [False, True])
def test_parity_takes_each_source_once_for_a_language(tmp_path, valid):
    write_languages(tmp_path, valid)
    settings = BPE | {"parity": {"global_merges": 10}}
    make(settings | {"train_on": "blend.json"})
    languages = Languages(
        {name: unreserved(tmp_path / "text" / name / "0.jsonl") for name in LETTERS},
        {name: Documents.whole([tmp_path / f"{name}.jsonl"]) for name in LETTERS if valid},
    )
    assert model(tmp_path) == expected(tmp_path, languages, **settings)
    assert model(tmp_path) != expected(tmp_path, Documents(languages.parts), **BPE)


def test_parity_refuses_a_sample_without_languages_or_with_partial_parallel_text(tmp_path):
    write_languages(tmp_path, valid=True)
    with pytest.raises(InputError, match="Name one as `train_on`"):
        make(BPE | {"parity": {}})
    blend = json.loads((tmp_path / "blend.json").read_text())
    (tmp_path / "blend.json").write_text(json.dumps(blend | {"valid": blend["valid"][1:]}))
    with pytest.raises(InputError, match="Give it these names: de, el, ru"):
        make(BPE | {"parity": {}, "train_on": "blend.json"})


def test_a_sweep_counts_once(tmp_path):
    write_languages(tmp_path)
    sample = {"train_on": "blend.json", "train_bytes": "30K"}
    sweep = {"bpe300": sample, "bpe350": sample, "bpe320": sample | {"train_bytes": "20K"}}

    rules = [make(sample, name, tokenizers=sweep) for name in ("bpe350", "bpe300", "bpe320")]
    assert ["count_words" in each for each in rules] == [True, False, True]


@pytest.mark.parametrize("train_on", [None, "all.json"])
def test_a_small_sample_has_every_language(tmp_path, train_on):
    write_languages(tmp_path)
    (tmp_path / "all.json").write_text('{"datasets": [{"name": "all", "path": "text"}]}')
    make(BPE | {"train_docs": 50, "train_on": train_on})
    tokenizer = load_tokenizer(tmp_path / "data/tokenizers/mine")
    assert [len(tokenizer.encode(letters[0])) for letters in LETTERS.values()] == [1, 1, 1]


def test_a_few_large_text_files_give_a_tokenizer_but_no_default_validation(tmp_path):
    books = [book * 6 for book in write_books(tmp_path, 2)]
    for number, book in enumerate(books):
        (tmp_path / "text" / f"{number}.txt").write_text(book)
    make(BPE, num_val_docs=None)
    assert model(tmp_path) == expected(tmp_path, books, **BPE)
    with pytest.raises(InputError, match=r"validation would take \d+% .*\n.*text_separator"):
        complete("datasets/fineweb10B_mine", docs="text", tokenizers={"mine": BPE})


@pytest.mark.parametrize(
    "name", ["bpe100", "bpe5000000", "superbpe99999999999", "sp200", "sp99999999999"]
)
def test_an_impossible_size_is_refused_before_any_job(tmp_path, name):
    write_books(tmp_path, 1, docs=5)
    with pytest.raises(InputError, match="vocab_size"):
        targets.find(Build(load_settings((), {"docs": "text"})), "tokenizers", name)
