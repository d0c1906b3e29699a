"""Parity-aware BPE against the tokenizers library's trainer."""

import json
import random
from contextlib import suppress

import pytest
import tokenizers
from support.training import prose, train, write_documents
from tokenizers import pre_tokenizers

from tokenshard import training
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.documents import Documents
from tokenshard.errors import InputError
from tokenshard.tokenizers.bytelevel.pretokenizing import patterns
from tokenshard.training.budget import FullError
from tokenshard.training.languages import Languages
from tokenshard.training.merging import floors, parity
from tokenshard.training.merging.sweeps import Sweeper
from tokenshard.training.standalone import train_tokenizer

GREEK = str.maketrans("abdeiklmnost", "αβδεικλμνοστ")
TEXTS = {
    "big": prose(1, docs=150),
    "greek": [text.translate(GREEK) for text in prose(2, docs=40)],
    "kin": prose(3, docs=25),
    "tiny": ["aaaa aaa ab", "ba\xad\xad \x00\x00"],
}
PARALLEL = {name: texts[:2] + prose(9, docs=1) for name, texts in TEXTS.items()}


def languages(folder, texts, valid=None):
    def written(split, named):
        paths = {n: write_documents(folder / f"{split}-{n}.jsonl", t) for n, t in named.items()}
        return {name: Documents.whole([path]) for name, path in paths.items()}

    return Languages(written("train", texts), written("valid", valid or {}))


def library_merges(texts, valid, merges, global_merges=0, window=None, alpha=2.0, ratios=None):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    split = pre_tokenizers.Split(tokenizers.Regex(patterns.SUPERBPE_STAGE1), "isolated")
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, byte_level])
    trainer = tokenizers.trainers.ParityBpeTrainer(
        num_merges=merges,
        variant="window" if window else "base",
        window_size=window or 100,
        alpha=alpha,
        global_merges=global_merges,
        initial_alphabet=byte_level.alphabet(),
        show_progress=False,
    )
    balance = {"ratio": [(ratios or {}).get(name, 1.0) for name in texts]}
    if valid:
        balance = {"dev_iterators": list(valid.values())}
    trainer.train_from_iterator(tokenizer, list(texts.values()), **balance)
    return json.loads(tokenizer.to_str())["model"]["merges"]


def merges_of(trained):
    return json.loads(trained.files[0].read_bytes())["model"]["merges"]


@pytest.fixture(params=["whole", "bands"])
def banded(request, monkeypatch):
    """Treat small text as large: narrow bands, the first attempt at which often overflows."""
    if request.param == "bands":
        monkeypatch.setattr(parity, "_ONE_BAND", 0)
        monkeypatch.setattr(parity, "WIDEST", 3.0)
        monkeypatch.setattr(floors, "WIDEST", 3.0)
        gather, rng = Sweeper.gather, random.Random(0)

        def crowded(sweeper, heat, room):
            crowded.last = not crowded.last and rng.random() < 0.3
            if crowded.last and heat.token_bits < 31 and sweeper.counts.max() > 20:
                raise FullError
            return gather(sweeper, heat, room)

        crowded.last = False
        monkeypatch.setattr(Sweeper, "gather", crowded)


@pytest.mark.parametrize(
    ("valid", "settings"),
    [
        (None, {"ratios": {"greek": 1}}),
        (None, {"ratios": {"greek": 1.8, "big": 0.9}, "global_merges": 40}),
        (None, {"window": 10, "ratios": {"greek": 3}}),
        (PARALLEL, {}),
        (PARALLEL, {"window": 12, "alpha": 1.5, "global_merges": 25}),
        (None, {"global_merges": 10_000, "ratios": {"greek": 1}}),
    ],
)
def test_the_merges_are_the_librarys(tmp_path, banded, valid, settings):
    documents = languages(tmp_path, TEXTS, valid)
    trained = train(tmp_path, documents, kind="bpe", vocab_size=857, parity=settings)
    assert merges_of(trained) == library_merges(TEXTS, valid, 600, **settings)
    fair = 600 - min(settings.get("global_merges", 0), 600)
    assert sum(trained.facts["merges_by_language"].values()) == fair


@pytest.mark.parametrize("settings", [{}, {"window": 4, "alpha": 0.9}, {"window": 6, "alpha": 1}])
def test_languages_run_out_one_after_another(tmp_path, banded, capsys, settings):
    texts = {"short": ["abab ab"], "long": prose(1, docs=2)}
    trained = train(
        tmp_path, languages(tmp_path, texts), kind="bpe", vocab_size=2000, parity=settings
    )
    assert merges_of(trained) == library_merges(texts, None, 1743, **settings)
    assert "ran out of pairs" in capsys.readouterr().err


def test_superbpe_takes_parity_for_its_first_stage(tmp_path):
    documents = languages(tmp_path, TEXTS)
    trained = train(
        tmp_path,
        documents,
        kind="superbpe",
        vocab_size=500,
        transition=200,
        parity={"ratios": {"greek": 1}},
    )
    lines = {n: [x for t in ts for x in t.splitlines(keepends=True)] for n, ts in TEXTS.items()}
    assert merges_of(trained)[:200] == library_merges(lines, None, 200)
    assert len(merges_of(trained)) == 243


def test_a_killed_run_resumes_to_the_same_merges(tmp_path, monkeypatch, capsys):
    given = {"window": 10, "global_merges": 20}
    settings = TokenizerSettings(kind="bpe", vocab_size=657, parity=given)
    documents, save, saved = languages(tmp_path, TEXTS, PARALLEL), parity.Learner._save, []

    def die_after_progress(learner):
        save(learner)
        if len(learner._lexicon.steps) not in saved:
            saved.append(len(learner._lexicon.steps))
            raise KeyboardInterrupt

    monkeypatch.setattr(parity, "_ONE_BAND", 0)
    monkeypatch.setattr(parity.Learner, "_save", die_after_progress)
    resources, trained = {"threads": 1, "scratch": tmp_path / "scratch"}, None
    training.count(settings, documents, tmp_path / "counts", **resources)
    while trained is None:
        with suppress(KeyboardInterrupt):
            trained = training.train(
                settings, documents, tmp_path / "counts", tmp_path, **resources
            )
    assert len(saved) > 2
    assert merges_of(trained) == library_merges(TEXTS, PARALLEL, 400, **given)


@pytest.mark.parametrize("limit", ["train_docs", "train_bytes"])
def test_a_limit_that_would_cut_off_languages_is_refused(limit):
    with pytest.raises(InputError, match=f"`{limit}` needs a share for each language"):
        train_tokenizer(TEXTS["big"], vocab_size=300, parity={}, **{limit: 1000})


def test_each_file_or_folder_at_the_top_is_a_language(tmp_path):
    names = ["de/a.txt", "de/deep/b.txt", "en.0.txt", "en.1.txt", "hi.jsonl.gz"]
    found = Languages.of(Documents.whole(tmp_path / name for name in names))
    assert found.names == ["de", "en", "hi"]
    assert [len(text.parts) for text in found.apart] == [2, 2, 1]


@pytest.mark.parametrize(
    ("texts", "valid", "settings", "message"),
    [
        (TEXTS, None, {"ratios": {"greec": 2}}, "Did you mean 'greek'"),
        (TEXTS, PARALLEL, {"ratios": {"greek": 2}}, "Remove one of the two"),
        (TEXTS | {"none": [""]}, None, {"ratios": {"greek": 1}}, "'none' has no text"),
        (TEXTS, None, {}, r"(?s)1\.8 bytes in greek.*`valid`.*parity\.ratios"),
    ],
)
def test_mistakes_are_explained(tmp_path, texts, valid, settings, message):
    documents = languages(tmp_path, texts, valid)
    with pytest.raises(InputError, match=message):
        train(tmp_path, documents, kind="bpe", vocab_size=300, parity=settings)
