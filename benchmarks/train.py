"""Training time, peak memory and compression, on any JSONL file. Times include imports and files.

peers          BPE beside each of PEERS; SuperBPE and BoundlessBPE in --memory
large          SuperBPE with a vocabulary of 128,000, in 1G
sentencepiece  from word counts, beside the library on the text
scaling        SuperBPE on a tenth, on the whole, and on --synthetic bytes of recombined sentences
heldout        bytes per token of the three kinds, on every 20th document, left out of training
"""

import json
import random
import re
import sys
import tempfile
from itertools import islice
from pathlib import Path

import measure

CASES = ["peers", "large", "sentencepiece", "scaling", "heldout"]
PEERS = ["tokenizers", "rustbpe", "gigatoken", "gigabpe"]
SAMPLE_BYTES = 2**29
"""The most text that the synthetic corpus takes its sentences from."""


def texts(docs):
    with Path(docs).open(encoding="utf-8") as lines:
        yield from (json.loads(line)["text"] for line in lines if line.strip())


def tokenshard(docs, out, flags):
    from tokenshard.cli import main

    sys.argv = ["tokenshard", "train", *map(str, flags), docs, out]
    try:
        main()
    except SystemExit as stop:
        if stop.code:
            raise


def tokenizers(docs, vocab_size, pattern):
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    split = pre_tokenizers.Split(Regex(pattern), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, byte_level])
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size - 1, initial_alphabet=byte_level.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(texts(docs), trainer)
    return json.loads(tokenizer.to_str())["model"]["merges"]


def rustbpe(docs, vocab_size, pattern):
    from rustbpe import Tokenizer

    Tokenizer().train_from_iterator(texts(docs), vocab_size - 1, pattern=pattern)


def gigatoken(docs, vocab_size, pattern):
    """It trains with GPT-2's pattern alone."""
    from gigatoken import JsonlFileSource, train_bpe

    train_bpe(JsonlFileSource([docs]), vocab_size, ["<|endoftext|>"])


def gigabpe(docs, vocab_size, pattern):
    """It too has only GPT-2's pattern, and it reads plain text, which is written untimed."""
    from gigabpe import train_tokenizer

    with tempfile.TemporaryDirectory() as folder:
        plain, out = Path(folder, "docs.txt"), f"{folder}/tokenizer.json"
        with plain.open("w", encoding="utf-8", errors="replace") as file:
            file.writelines(f"{text}\n" for text in texts(docs))
        options = {"pretokenizer": "bytelevel", "special_tokens": ["<|endoftext|>"]}
        with measure.timed():
            train_tokenizer([str(plain)], vocab_size=vocab_size, output=out, **options)


def sentencepiece(docs, vocab_size, threads, out):
    from tokenshard.training.kinds import sentencepiece_library as library
    from tokenshard.training.kinds.sentencepiece import RECIPE

    options = {**RECIPE, "vocab_size": vocab_size, "num_threads": threads}
    model = library.train(options, (text.replace("\0", " ").strip() for text in texts(docs)))
    model.trainer_spec.ClearField("num_threads")
    library.write(model, Path(out))


def write_documents(path, documents):
    with path.open("w", encoding="utf-8", errors="replace") as file:
        file.writelines(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in documents)
    return path


def write_synthetic(docs, path, size):
    """Each sentence is the first half of one real sentence and the second half of a nearby one.

    That makes new phrases, as more real text would, but no new words.
    """
    heads, tails, taken = [], [], 0
    for text in texts(docs):
        for sentence in re.findall(r".+?(?:[.!?] |\n|$)", text, re.DOTALL):
            written = json.dumps(sentence, ensure_ascii=False)[1:-1].encode(errors="replace")
            middle = max(written.rfind(b" ", 0, len(written) // 2), 0)
            heads.append(written[:middle])
            tails.append(written[middle:])
        if (taken := taken + len(text)) > SAMPLE_BYTES:
            break
    rng, parts = random.Random(0), min(len(heads), 40)
    with path.open("wb") as file:
        while size > 0:
            first = rng.randrange(len(heads) - parts + 1)
            other = min(first + rng.randrange(1, 1000), len(heads) - parts)
            halves = zip(heads[first : first + parts], tails[other : other + parts], strict=True)
            size -= file.write(b'{"text": "%s"}\n' % b"".join(map(b"".join, halves)))
    return path


class Benchmark:
    def __init__(self, flags, folder):
        self.flags, self.folder, self.rows = flags, folder, []
        self.superbpe = ["--memory", flags.memory, "--transition", flags.transition]

    def run(self, case, name, function, docs, *arguments, python=None, repeats=None):
        row = {"case": case, "trainer": name, "MB": docs.stat().st_size / 1e6}
        self.rows.append(row)
        limits = {"cores": self.flags.threads, "repeats": repeats or self.flags.repeats}
        try:
            result = measure.run(function, docs, *arguments, python=python, **limits)
        except measure.FailedError as error:
            row["note"] = str(error)
            return row, None
        row |= {"seconds": result.seconds, "peak MB": result.peak_mb}
        return row, result.value

    def train(self, case, kind, docs, *extra, vocab_size=None, repeats=None):
        vocab_size = vocab_size or self.flags.vocab_size
        out = self.folder / (f"{kind}.json" if kind.endswith("bpe") else f"{kind}.model")
        flags = ["--kind", kind, "--vocab-size", vocab_size, "--threads", self.flags.threads]
        name = " ".join(map(str, ["tokenshard", kind, vocab_size, *extra]))
        row, _ = self.run(case, name, tokenshard, docs, out, [*flags, *extra], repeats=repeats)
        return row, out

    def peers(self):
        from tokenshard.tokenizers.bytelevel.pretokenizing.patterns import SUPERBPE_STAGE1

        docs, flags = self.flags.docs, self.flags
        ours, model = self.train("peers", "bpe", docs)
        rows = {"bpe": ours}
        for peer in flags.against:
            arguments = docs, flags.vocab_size, SUPERBPE_STAGE1
            row, merges = self.run("peers", peer, globals()[peer], *arguments, python=flags.peers)
            rows[peer] = compare(row, ours, "our BPE")
            if merges:
                same = merges == json.loads(model.read_bytes())["model"]["merges"]
                row["note"] += ", same merges" if same else ", DIFFERENT merges"
        row, _ = self.train("peers", "superbpe", docs, *self.superbpe)
        compare(row, rows.get("rustbpe", {}), "rustbpe")
        boundless, _ = self.train("peers", "boundless", docs, "--memory", flags.memory)
        compare(boundless, row, "our SuperBPE")

    def large(self):
        docs = self.flags.docs
        self.train("large", "superbpe", docs, "--memory", "1G", vocab_size=128_000, repeats=1)

    def sentencepiece(self):
        docs, other = self.flags.docs, self.folder / "library.model"
        ours, model = self.train(
            "sentencepiece",
            "sentencepiece",
            docs,
            "--set",
            "recipe=parameter-golf",
            vocab_size=8192,
        )
        arguments = docs, 8192, self.flags.threads, other
        row, _ = self.run("sentencepiece", "sentencepiece 8192", sentencepiece, *arguments)
        compare(row, ours, "ours")
        if model.exists() and other.exists():
            same = model.read_bytes() == other.read_bytes()
            row["note"] += ", same bytes" if same else ", DIFFERENT bytes"

    def scaling(self):
        from tokenshard.units import parse_size

        docs = self.flags.docs
        tenth = write_documents(self.folder / "tenth.jsonl", islice(texts(docs), 0, None, 10))
        corpora = {"a tenth": tenth, "the whole": docs}
        if self.flags.synthetic:
            path, size = self.folder / "synthetic.jsonl", parse_size(self.flags.synthetic)
            corpora["synthetic"] = write_synthetic(docs, path, size)
        for name, corpus in corpora.items():
            row, _ = self.train("scaling", "superbpe", corpus, *self.superbpe, repeats=1)
            row.setdefault("note", name)

    def heldout(self):
        from tokenshard.documents import Batch
        from tokenshard.tokenizers import load_tokenizer

        kept = (text for number, text in enumerate(texts(self.flags.docs)) if number % 20)
        docs = write_documents(self.folder / "kept.jsonl", kept)
        held = Batch.from_texts(islice(texts(self.flags.docs), 0, None, 20))
        for kind, extra in {"bpe": [], "superbpe": self.superbpe[2:], "boundless": []}.items():
            row, model = self.train("heldout", kind, docs, *extra, repeats=1)
            if "seconds" in row:
                tokens = len(load_tokenizer(model).encode_batch(held).ids) - len(held)
                row["note"] = f"{held.text_bytes / tokens:.3f} bytes a token"


def compare(row, other, name):
    if "seconds" in row and "seconds" in other:
        row["note"] = f"{row['seconds'] / other['seconds']:.2f}x the time of {name}"
    row.setdefault("note", "")
    return row


def main():
    parser = measure.parser(None)
    parser.usage = f"%(prog)s DOCS [--cases CASE ...] [options]\n\n{__doc__}"
    add = parser.add_argument
    add("docs", type=Path)
    add("--cases", nargs="+", choices=CASES, default=["peers"])
    add("--against", nargs="*", choices=PEERS, default=PEERS, help="the peers to run")
    add("--threads", type=int, default=2)
    add("--vocab-size", type=int, default=32_768)
    add("--transition", type=int, default=26_000)
    add("--memory", default="256M")
    add("--synthetic", metavar="SIZE", help="such as 4G; it and the spills go under TMPDIR")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        benchmark = Benchmark(flags, Path(folder))
        for case in flags.cases:
            getattr(benchmark, case)()
    measure.report(benchmark.rows, flags.json, docs=flags.docs.name, threads=flags.threads)


if __name__ == "__main__":
    main()
