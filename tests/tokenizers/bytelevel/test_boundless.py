import hashlib
import json
import random
from dataclasses import replace

import numpy as np
import pytest
from support.bytelevel import assert_exact, awkward_texts, encode, random_boundless_model

from tokenshard.documents.batch import Batch
from tokenshard.errors import InputError
from tokenshard.tokenizers import export, load_tokenizer
from tokenshard.tokenizers.bytelevel.boundless import model_file
from tokenshard.tokenizers.bytelevel.boundless.model_file import CountedToken
from tokenshard.tokenizers.bytelevel.boundless.tokenizer import Boundless


def texts(seed):
    rng = random.Random(seed)
    made = ["".join(rng.choices("abA é", [5, 4, 1, 5, 1], k=n)) for n in range(120)]
    return [*made, "a" * 300, " a" * 300, "ab" * 200]


@pytest.mark.parametrize(
    ("name", "count", "sha256"),
    [
        ("plain", 511_743, "cec999de08b693fb3f99132fe5dff7124ae8e84ec96a4be0973e613a603b8960"),
        ("deletions", 509_427, "e77bf5b7c4c55e626d5ec1875c270205345f0728ebc28f8d102a0f18500cfd10"),
    ],
)
def test_the_authors_models(name, count, sha256, fixtures, tmp_path):
    path = fixtures / "expected" / "boundlessbpe" / f"{name}.model"
    lines = (fixtures / "corpus" / "docs_selected.jsonl").read_bytes().splitlines()
    documents = [json.loads(line)["text"] for line in lines]
    tokenizer = load_tokenizer(path)
    ids = np.array([index for each in encode(tokenizer, documents) for index in each], "<u4")
    assert (len(ids), hashlib.sha256(ids).hexdigest()) == (count, sha256)
    assert_exact(tokenizer, documents[::10] + awkward_texts(200))
    model_file.write(tokenizer.model, tmp_path / "again.model")
    assert (tmp_path / "again.model").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("seed", range(60))
def test_kernel_equals_its_twin(seed):
    model = random_boundless_model(seed, deletions=seed % 3 > 0, repeats=seed % 2)
    tokenizer = Boundless(replace(model, blowup=seed % 3 == 2))
    assert_exact(tokenizer, texts(seed))
    batch = Batch.from_texts(texts(seed))
    assert tokenizer.decode_batch(tokenizer.encode_batch(batch)).texts() == texts(seed)


@pytest.mark.parametrize("seed", range(10))
def test_another_pattern_drops_what_it_does_not_match(seed):
    tokenizer = Boundless(
        replace(random_boundless_model(seed, repeats=True), pattern=r" ?[ab]{1,2}")
    )
    assert_exact(tokenizer, texts(seed))
    assert tokenizer.encode_batch(Batch.from_texts(["aé b", "", "A"])).dropped_bytes == 3


def test_aliases_beyond_16_bits():
    model = random_boundless_model(0)
    filler = [CountedToken(b"%d!" % n) for n in range(2**16 - len(model.entries))]
    assert_exact(
        Boundless(replace(model, entries=[*filler, *model.entries], special_tokens={})), texts(0)
    )


@pytest.mark.parametrize("kind", ["word", "boundless", "superbpe"])
def test_files_round_trip(kind, tmp_path):
    model = replace(random_boundless_model(1, deletions=True), kind=kind)
    model = replace(model, supermerges=[]) if kind == "word" else model
    model_file.write(model, tmp_path / "a.model")
    tokenizer = load_tokenizer(export(tmp_path / "a.model", tmp_path / "kept")[0])
    assert tokenizer.model == model
    assert tokenizer.bos_id == tokenizer.vocab_size - 1 == len(model.entries)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"script_specific_regex": null', '"script_specific_regex": "."', "script_specific_regex"),
        ('"main_regex": "', '"main_regex": "\\\\X|', r"main_regex uses \\X"),
        ("v2", "v1", ":1: the format 'BoundlessBPE v1 boundless' is not supported"),
        ("deletions\n0\n$", "deletions\n1\n12 a\n", "a deletion among superwords"),
        ("\n97 a 0 0", "\n97 aaaaaaaaaaaaaaaa 0 0", "lacks a byte"),
        ("\n97 a 0 0", "\n97 a 0", ":101: this model is damaged"),
        ("deletions\n0\n$", "deletions\n", "ends too soon"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(old, new, message, tmp_path):
    path = tmp_path / "a.model"
    model_file.write(random_boundless_model(0), path)
    path.write_text((path.read_text() + "$").replace(old, new).removesuffix("$"))
    with pytest.raises(InputError, match=message):
        load_tokenizer(path)
