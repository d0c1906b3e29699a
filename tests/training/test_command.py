"""`tokenshard train` as a process: its files, its peak memory, and its death."""

import random
import re
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard
from support.bytelevel import write_tokenizer
from support.documents import jsonl
from support.training import prose, write_documents

from tokenshard import train_tokenizer
from tokenshard.config.overrides import TRAINING_KEYS, Overrides
from tokenshard.documents import Documents
from tokenshard.errors import InputError
from tokenshard.tokenizers import load_tokenizer
from tokenshard.tokenizers.folders import CONFIG, TIKTOKEN_FILES
from tokenshard.training import standalone
from tokenshard.training.counting import sampling

MAIN = "from tokenshard.cli import main; main()"
REPORT_PEAK = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))\n"
DIE_AFTER_A_BAND = """
import os, signal
from tokenshard.training.merging import bands, floors
floors.BYTES_A_TOKEN = 2**30  # So that even this little text takes several bands.
save = bands.Checkpoint.save
def save_then_die(self, folder):
    save(self, folder)
    if folder.name == "superwords" and self.steps:
        os.kill(os.getpid(), signal.SIGKILL)
bands.Checkpoint.save = save_then_die
"""
linux_only = pytest.mark.skipif(
    not Path("/proc/self/status").exists() or "libasan" in Path("/proc/self/maps").read_text(),
    reason="needs Linux's account of peak memory, and no sanitizer",
)


def run(docs, out, kind, *flags, vocab_size=1000, prelude=""):
    arguments = ["train", "--kind", kind, "--vocab-size", vocab_size, *flags, docs, out]
    command = [sys.executable, "-c", prelude + MAIN, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def run_within(megabytes, docs, out, kind, **options):
    flags = "--memory", f"{megabytes}M", "--threads", 4
    result = run(docs, out, kind, *flags, prelude=REPORT_PEAK, **options)
    assert int(re.search(r"VmHWM:\s*(\d+)", result.stdout)[1]) <= megabytes * 1024
    assert "Traceback" not in result.stderr
    return result


@pytest.fixture
def docs(tmp_path):
    return write_documents(tmp_path / "docs.jsonl", prose(1, docs=400))


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("sentencepiece", ["sp.model", "sp.vocab"]),
        ("bpe", ["tokenizer.json", "merges.txt", "vocab.json", *TIKTOKEN_FILES, CONFIG]),
        (
            "superbpe",
            [
                "super.json",
                "super-merges.txt",
                "super-vocab.json",
                "super.tiktoken",
                "super-tiktoken_config.json",
            ],
        ),
        ("boundless", ["b.model"]),
    ],
)
def test_it_writes_the_model_and_its_companions_alone(docs, tmp_path, kind, names):
    out = tmp_path / "new" / names[0]
    assert run(docs, out, kind).returncode == 0
    assert {path.name for path in out.parent.iterdir()} == set(names)
    assert load_tokenizer(out).vocab_size == 1000


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("docs.jsonl", [], "is not a tokenizer"),
        (".", [], "cannot be the model file"),
        ("t.json", ["--memory", "plenty"], "--memory: 'plenty' is not a size"),
        ("t.json", ["--transition", "120%"], "'120%' is not a share"),
        ("t.json", ["--memory", "20M"], "M is enough"),
        ("t.json", ["--set", "delimiter=<bos>"], "not among the special tokens"),
    ],
)
def test_a_refusal_leaves_nothing_behind(docs, tmp_path, name, flags, message):
    before = docs.read_bytes()
    result = run(docs, tmp_path / name, "bpe", *flags)
    assert result.returncode == 1
    assert message in result.stderr
    assert list(tmp_path.iterdir()) == [docs]
    assert docs.read_bytes() == before


@pytest.mark.parametrize(
    ("kind", "model", "beside"),
    [("bpe", "tokenizer.json", "vocab.json"), ("sentencepiece", "m.model", "m.vocab")],
)
def test_a_file_beside_the_model_is_replaced_only_with_a_model(docs, tmp_path, kind, model, beside):
    (mine := tmp_path / beside).write_text("mine")
    assert f"{beside}: this exists" in run(docs, tmp_path / model, kind).stderr
    assert (mine.read_text(), len(list(tmp_path.iterdir()))) == ("mine", 2)


def test_nor_with_a_model_that_never_had_such_a_file(docs, tmp_path):
    run(docs, tmp_path / "tokenizer.model", "sentencepiece")
    (mine := tmp_path / "vocab.json").write_text("mine")
    assert "vocab.json: this exists" in run(docs, tmp_path / "tokenizer.model", "bpe").stderr
    assert mine.read_text() == "mine"


def test_a_folder_with_no_name_is_no_model(docs):
    assert "cannot be the model file" in run(docs, ".", "bpe").stderr


def test_training_again_spares_the_documents_and_names_what_is_left(docs, tmp_path):
    run(docs, out := tmp_path / "m", "sentencepiece")
    assert "m.vocab is not of the new model" in run(docs, out, "bpe").stderr
    content, docs = docs.read_bytes(), docs.rename(tmp_path / "m-vocab.json")
    assert "both read this file and replace it" in run(docs, out, "bpe").stderr
    assert docs.read_bytes() == content


@pytest.mark.parametrize("form", ["files", "alternating", "one text"])
def test_train_bytes_takes_a_sample_of_all_the_text(tmp_path, form):
    pairs = [(f"{'a' * (n % 90)}\n", f"{'b' * (n % 90)}\n") for n in range(4000)]
    first, second = zip(*pairs, strict=True)
    if form == "one text":
        (path := tmp_path / "all.txt").write_text("".join(first + second))
        paths = [path]
    else:
        files = [first, second] if form == "files" else [sum(pairs, ())]
        paths = [write_documents(tmp_path / f"{n}.jsonl", texts) for n, texts in enumerate(files)]
    documents = Documents.whole(paths)
    text = "".join(sampling.sample(documents, 45_000, None, tmp_path / "sample.jsonl").texts())
    assert 44_000 < len(text) <= 45_000
    assert text.count("a") / text.count("b") == pytest.approx(1, abs=0.1)
    assert sampling.sample(documents, 10**6, None, tmp_path / "all.jsonl") is documents
    tokens = train_tokenizer(tmp_path / "[01a]*", vocab_size=262, train_bytes=45_000).token_bytes()
    assert {b"aa", b"bb"} <= set(tokens)


def train_here(docs, out, kind="bpe", vocab_size=300, **settings):
    given = {"kind": kind, "vocab_size": vocab_size, **settings}
    return standalone.train_to_file(Overrides.checked(given, TRAINING_KEYS, ""), str(docs), out, 1)


@pytest.mark.parametrize(
    ("kind", "name"), [("bpe", "tokenizer.json"), ("sentencepiece", "tokenizer.model")]
)
@pytest.mark.parametrize(
    "beside",
    [
        {CONFIG: '{"chat_template": "theirs"}'},
        {"special_tokens_map.json": "{}"},
        {},
        {"config.json": '{"model_type": "llama"}'},
    ],
)
def test_a_models_folder_is_refused_before_training(docs, tmp_path, kind, name, beside):
    (folder := tmp_path / "model").mkdir()
    write_tokenizer(folder / "tokenizer.json")
    for file, text in beside.items():
        (folder / file).write_text(text)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    docs.write_text("{never read")
    with pytest.raises(InputError, match="a folder of its own"):
        train_here(docs, folder / name, kind)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_so_is_the_model_of_a_data_folder(docs, tmp_path):
    train_here(docs, out := tmp_path / "data/tokenizers/mine.json")
    (tmp_path / "data/manifest.json").write_text("{}")
    with pytest.raises(InputError, match="may have been made with this tokenizer"):
        train_here(docs, out)


def test_an_extension_replaces_an_earlier_one_but_not_its_base(docs, tmp_path):
    (base := tmp_path / "base").mkdir()
    write_tokenizer(base / "tokenizer.json")
    (base / CONFIG).write_text('{"chat_template": "theirs"}')
    for size in (870, 880):
        train_here(docs, tmp_path / "new/tokenizer.json", vocab_size=size, extend=str(base))
        assert load_tokenizer(tmp_path / "new").vocab_size == size
    with pytest.raises(InputError, match="the tokenizer that `extend` names"):
        train_here(docs, base / "tokenizer.json", vocab_size=870, extend=str(base))


@pytest.mark.parametrize(
    ("kind", "name"), [("sentencepiece", "tokenizer.model"), ("superbpe", "s.json")]
)
def test_chosen_tokens_are_read_back_until_training_chooses_none(docs, tmp_path, kind, name):
    train_here(docs, out := tmp_path / name, kind, 350, delimiter=70, end_token=71)
    assert (load_tokenizer(out).bos_id, load_tokenizer(out).eos_id) == (70, 71)
    train_here(docs, out, kind, 350)
    assert load_tokenizer(out).bos_id in (1, 349)


def test_a_killed_run_resumes_to_the_same_bytes(docs, tmp_path):
    out, flags = tmp_path / "tokenizer.json", ("superbpe", "--transition", 200)
    run(docs, out, *flags)
    expected = out.read_bytes()
    assert run(docs, out, *flags, prelude=DIE_AFTER_A_BAND).returncode == -signal.SIGKILL
    out.unlink()
    assert re.search(r"superwords: resuming after [1-9]", run(docs, out, *flags).stderr)
    assert out.read_bytes() == expected
    assert not list(tmp_path.glob(".*"))


@linux_only
def test_more_distinct_words_than_fit_give_the_same_model(tmp_path):
    letters = bytes(b"etaoinshrdlu "[byte % 13] for byte in range(256))
    rng = random.Random(1)
    texts = (rng.randbytes(4000).translate(letters).decode() for _ in range(2000))
    docs = write_documents(tmp_path / "docs.jsonl", texts)
    assert run_within(160, docs, tmp_path / "tight.json", "superbpe").returncode == 0
    run(docs, tmp_path / "roomy.json", "superbpe", "--threads", 1)
    assert (tmp_path / "tight.json").read_bytes() == (tmp_path / "roomy.json").read_bytes()


@linux_only
def test_a_text_file_far_beyond_the_budget_is_streamed(tmp_path):
    (docs := tmp_path / "book.txt").write_text("".join(prose(1, docs=400)) * 700)
    assert docs.stat().st_size > 50 * 2**20
    assert run_within(170, docs, tmp_path / "a.json", "superbpe").returncode == 0


@linux_only
@pytest.mark.parametrize(
    ("name", "kind", "memory"),
    [("a.txt", "superbpe", 150), ("a.jsonl", "bpe", 150), ("small.txt", "superbpe", 20)],
)
def test_the_figure_that_a_refusal_names_is_enough(tmp_path, name, kind, memory):
    lines = prose(1) if memory < 100 else ["fine", "ab " * 800_000, "ok", "abc " * 1_100_000]
    if (docs := tmp_path / name).suffix == ".txt":
        docs.write_text("\n".join(lines))
    else:
        write_documents(docs, lines)
    refusal = run(docs, tmp_path / "a.json", kind, "--memory", f"{memory}M").stderr
    enough = int(re.search(r"(\d+)M is enough", refusal)[1])
    assert run_within(enough, docs, tmp_path / "a.json", kind).returncode == 0


@linux_only
def test_one_huge_line_is_refused_within_the_budget(tmp_path):
    docs = write_documents(tmp_path / "docs.jsonl", ["fine", "ab" * 25_000_000])
    result = run_within(160, docs, tmp_path / "tokenizer.json", "superbpe")
    assert result.returncode == 1
    assert re.search(r"docs\.jsonl:2: (?s:.*)Raise `memory`", result.stderr)
    assert int(re.search(r"(\d+)M is enough", result.stderr)[1]) > 1600


@linux_only
@pytest.mark.parametrize("kind", ["superbpe", "boundless"])
def test_one_repeated_line_finishes_within_the_budget(tmp_path, kind):
    line = " ".join(" ".join(prose(2, docs=20)).split())
    docs = write_documents(tmp_path / "docs.jsonl", [line] * 2000)
    assert run_within(160, docs, tmp_path / "model", kind, vocab_size=8000).returncode == 0


@linux_only
def test_parquet_is_read_within_the_budget(tmp_path):
    """A dictionary makes this 60 MB of text a file of a few KB."""
    docs, texts = tmp_path / "docs.parquet", [" ".join(prose(2, docs=100))[:10_000]] * 6000
    pq.write_table(pa.table({"text": texts}), docs)
    assert "M is enough" in run_within(130, docs, tmp_path / "a.json", "bpe").stderr
    assert run_within(200, docs, tmp_path / "a.json", "bpe").returncode == 0
    run(write_documents(tmp_path / "docs.jsonl", texts), tmp_path / "b.json", "bpe")
    assert (tmp_path / "a.json").read_bytes() == (tmp_path / "b.json").read_bytes()


@linux_only
def test_a_zstd_window_that_cannot_fit_is_refused(tmp_path):
    docs, long = tmp_path / "docs.jsonl.zst", zstandard.ZstdCompressionParameters(window_log=27)
    with zstandard.open(docs, "wb", zstandard.ZstdCompressor(compression_params=long)) as file:
        file.write(jsonl(prose(1, docs=400)))
    assert "M is enough" in run_within(160, docs, tmp_path / "a.json", "bpe").stderr
    assert run_within(300, docs, tmp_path / "a.json", "bpe").returncode == 0


@linux_only
def test_threads_give_way_to_a_long_document(tmp_path):
    texts = [*prose(1), " ".join(prose(2, docs=100)) * 190, *prose(3)]
    docs = write_documents(tmp_path / "docs.jsonl", texts)
    result = run_within(400, docs, tmp_path / "many.json", "superbpe")
    assert "reading again on 1 thread" in result.stderr
    run(docs, tmp_path / "one.json", "superbpe", "--threads", 1)
    assert (tmp_path / "many.json").read_bytes() == (tmp_path / "one.json").read_bytes()
