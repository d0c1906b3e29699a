"""Fill in the middle."""

from collections import Counter

import pytest
from support.blends import BlendProject, texts
from support.bytelevel import add_token, awkward_texts, write_tokenizer
from support.documents import jsonl, write
from support.late_phases import MARKERS, Dataset, encode, write_model

from tokenshard import load_tokenizer
from tokenshard.errors import InputError
from tokenshard.verification.checks import verify

PREFIX, SUFFIX, MIDDLE = 0, 2, 3
BYTE_TOKENS = "fim.tokens=['<pad>', '</s>', '<unk>']"


def split(ids, token):
    found = [[]]
    for each in ids:
        found.append([]) if each == token else found[-1].append(each)
    return found


def parts(ids):
    """Return a byte260 document's order, and its text before, between and after the markers."""
    if PREFIX not in ids:
        return "plain", [bytes(n - 4 for n in ids).decode()]
    before, rest = split(ids, PREFIX)
    first, rest = split(rest, SUFFIX)
    assert not before
    return "fim", [bytes(n - 4 for n in each).decode() for each in (first, *split(rest, MIDDLE))]


def filled(tmp_path, documents, *assignments):
    docs = write(tmp_path / "docs.jsonl", jsonl(documents))
    ids = encode(docs, "byte260", "parse_special=false", BYTE_TOKENS, *assignments)
    return [parts(each) for each in split(ids, 1)[1:]]


def test_both_orders_hold_the_whole_text_cut_at_the_same_code_points(tmp_path):
    documents = ["", *awkward_texts(300)]
    psm, spm = (filled(tmp_path, documents, "fim.rate=1", f"fim.spm={n}") for n in (0, 1))
    for text, (_, (prefix, suffix, middle)), other in zip(documents, psm, spm, strict=True):
        assert prefix + middle + suffix == text
        assert other == ("fim", ["", suffix, prefix + middle])


def test_the_rate_the_order_and_the_cuts_are_even_and_follow_only_the_seed_and_text(tmp_path):
    documents = [f"{chr(0x4E00 + n)}a🙂" for n in range(8000)]
    found = filled(tmp_path, documents, "fim.rate=0.25")
    assert sum(kind == "fim" for kind, _ in found) == pytest.approx(2000, abs=120)
    assert filled(tmp_path, documents[::-3], "fim.rate=0.25") == found[::-3]
    assert filled(tmp_path, documents, "fim.rate=0.25", "seed=1") != found
    psm = filled(tmp_path, documents, "fim.rate=1", "fim.spm=0")
    cuts = Counter((len(prefix), 3 - len(suffix)) for _, (prefix, suffix, _) in psm)
    expected = {(a, b): 500 if a == b else 1000 for a in range(4) for b in range(a, 4)}
    assert cuts == pytest.approx(expected, abs=100)
    mixed = filled(tmp_path, documents, "fim.rate=1", "fim.spm=0.2")
    moved = [one != other for one, other in zip(mixed, psm, strict=True) if other[1][0]]
    assert sum(moved) / len(moved) == pytest.approx(0.2, abs=0.02)


def test_each_part_is_encoded_on_its_own(tmp_path):
    documents = texts("doc", 100, 40)
    cut = filled(tmp_path, documents, "fim.rate=1", "fim.spm=0")
    tokenizer = load_tokenizer(model := write_model(tmp_path))
    prefix, suffix, middle = (tokenizer.special_tokens[name] for name in MARKERS[2:])
    each = [[tokenizer.encode(text).tolist() for text in own] for _, own in cut]
    for spm, expected in enumerate(
        [
            [[prefix, *p, suffix, *s, middle, *m] for p, s, m in each],
            [[prefix, suffix, *s, middle, *p, *m] for p, s, m in each],
        ]
    ):
        ids = encode(tmp_path / "docs.jsonl", model, "fim.rate=1", f"fim.spm={spm}")
        assert split(ids, tokenizer.bos_id)[1:] == expected


def test_parsed_special_tokens_stay_whole_and_in_their_places(tmp_path):
    documents = [
        f"{'<|im_end|>' * (n % 2)}{n}<|im_start|><|im_end|>é<|im_end|>" for n in range(200)
    ]
    tokenizer = load_tokenizer(model := write_model(tmp_path))
    docs = write(tmp_path / "docs.jsonl", jsonl(documents))
    ids = encode(docs, model, "parse_special=true", "fim.rate=1", "fim.spm=0")
    assert ids.count(tokenizer.special_tokens["<|im_end|>"]) == 500
    for text, own in zip(documents, split(ids, tokenizer.bos_id)[1:], strict=True):
        prefix, rest = tokenizer.decode(own).removeprefix("<|fim_prefix|>").split("<|fim_suffix|>")
        suffix, middle = rest.split("<|fim_middle|>")
        assert prefix + middle + suffix == text


def test_the_tokens_are_found_even_if_not_special_or_else_asked_for(tmp_path):
    names = ["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"]
    model = write_tokenizer(tmp_path / "t.json", edit=lambda d: [add_token(d, n) for n in names])
    docs = write(tmp_path / "docs.jsonl", jsonl(["", "a"]))
    ids = encode(docs, model, "fim.rate=1")
    assert load_tokenizer(model).decode(ids[1:4]) == "".join(names)
    with pytest.raises(InputError, match=r"no tokens by the usual names.*\n.*`tokens: \[prefix"):
        encode(docs, "byte260", "fim.rate=1")
    with pytest.raises(InputError, match="fim: the token '<x>' is not in this vocabulary"):
        encode(docs, "byte260", "fim.rate=1", "fim.tokens=['<x>', 2, 3]")


def test_a_dataset_has_the_same_bytes_on_any_cores_and_ranges_and_verifies(tmp_path):
    rows, built = [{"text": text} for text in texts("doc", 200, 30)], []
    for threads, range_size in ((1, None), (2, 1000)):
        dataset = Dataset(tmp_path / str(threads), rows, fim={"rate": 0.5}, seed=7)
        dataset.make(threads=threads, range_size=range_size)
        built.append(dataset.entry.files)
    assert built[0] == built[1]
    ids = encode(dataset.docs, dataset.model, "fim.rate=0.5", "seed=7")
    assert dataset.documents() == split(ids, dataset.tokenizer.bos_id)[1:]
    assert dataset.entry.settings.fim == {"rate": 0.5}
    assert dataset.entry.operations == {"fim": {"seed": 7, "version": 1}}
    assert dataset.findings()["sample"] == "ok"
    dataset.make(seed=8, range_size=1000)
    assert dataset.entry.files != built[0]


def test_the_audit_names_markers_that_a_count_from_the_pieces_includes(tmp_path):
    rows = [{"text": text} for text in texts("doc", 20)]
    dataset = Dataset(tmp_path, rows, fim={"rate": 1, "tokens": ["x", "y", "z"]})
    dataset.make()
    counts = dataset.entry.validation_bytes
    assert counts.text == sum(len(row["text"]) for row in rows[:5]) == counts.pieces - 5 * 3
    [warning] = (
        each for each in verify(dataset.root, str(dataset.docs)) if each.status == "warning"
    )
    assert "the markers of `fim` are ordinary tokens" in warning.message


def test_it_changes_neither_what_is_held_out_nor_curation(tmp_path):
    project = BlendProject(tmp_path, shard_size=10**5)
    project.blend |= {"dedup": "exact", "decontaminate": "validation", "shuffle": "none"}
    project.source("a", texts("a", 100, 30) * 2)
    project.phases(({"a": 1}, 2000))
    project.make()
    held, marks = project.documents("*val"), set(project.data.glob(".build/sources/**/*.*"))
    fim = {"rate": 1, "spm": 0, "tokens": [PREFIX, SUFFIX, MIDDLE]}
    project.phases(({"datasets": [{"name": "a", "path": "a", "fim": fim}]}, 2000))
    project.make()
    found = [parts(ids)[1] for ids in split(project.tokens("blends/mix/*val*.bin"), 1)[1:]]
    assert [prefix + middle + suffix for prefix, suffix, middle in found] == held
    assert set(project.data.glob(".build/sources/**/*.*")) == marks
    assert project.entry()["sources"][0]["fim"] == fim
