import numpy as np
import pytest
from support.sentencepiece import awkward_texts, encode_all, save, train

from tokenshard.documents.batch import Batch
from tokenshard.errors import InputError
from tokenshard.tokenizers import export, load_tokenizer


def test_byte260_gives_each_byte_an_id():
    tokenizer = load_tokenizer("byte260")
    encoded = tokenizer.encode_batch(Batch.from_texts(["skipped", "", "aé", ""]).slice(1, 4))
    assert encoded.ids.tolist() == [1, 1, 101, 199, 173, 1]
    assert encoded.offsets.tolist() == [0, 1, 5, 6]
    assert encoded.ids.dtype == np.uint16
    assert tokenizer.decode(encoded.ids) == "aé"
    texts = awkward_texts(0, 50)
    assert encode_all(tokenizer, texts) == tokenizer.reference_encode(texts)
    assert encode_all(tokenizer, []) == []


def test_byte260_is_exported_as_parameter_golf_writes_it(fixtures, tmp_path):
    (path,) = export("byte260", tmp_path)
    assert path.read_bytes() == (fixtures / "expected/parameter_golf" / path.name).read_bytes()


def test_a_byte_tokenizer_with_other_ids_is_refused(tmp_path):
    (path,) = export("byte260", tmp_path)
    assert load_tokenizer(path).vocab_size == 260
    path.write_text(path.read_text().replace('"bos_id": 1', '"bos_id": 0'))
    with pytest.raises(InputError, match="not byte260's"):
        load_tokenizer(path)


@pytest.mark.parametrize("ids", [[260], [-1], [1.5], [[1]], [2**70]])
def test_decoding_refuses_what_is_not_an_id(ids):
    with pytest.raises(InputError):
        load_tokenizer("byte260").decode(ids)


@pytest.mark.parametrize("name", ["tokenizer.model", "no suffix", "é.json"])
def test_a_model_is_known_by_its_content(tmp_path, name):
    path = save(train(), tmp_path).rename(tmp_path / name)
    assert load_tokenizer(str(path)).kind == "sentencepiece_bpe"
    assert load_tokenizer(export(path, tmp_path / "out")[0]).kind == "sentencepiece_bpe"


def test_a_folder_stands_for_its_model(tmp_path):
    with pytest.raises(InputError, match="this folder has no"):
        load_tokenizer(tmp_path)
    save(train(), tmp_path).rename(tmp_path / "tokenizer.model")
    assert load_tokenizer(tmp_path).kind == "sentencepiece_bpe"


def test_a_model_loads_from_the_hub(hub):
    hub.commit("org/model", {"tokenizer.model": train().SerializeToString()}, repo_type="model")
    assert load_tokenizer("hf://org/model").kind == "sentencepiece_bpe"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a tokenizer"),
        (b"<unk>\t0\n<s>\t0\n", "not a tokenizer"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_other_files_are_named_for_what_they_are(tmp_path, content, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_tokenizer(tmp_path / "file")


def test_a_mistyped_name_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'byte260'"):
        load_tokenizer("byte256")
