"""Training on many languages.

size SIZE     SuperBPE of 200,000 in 4G, on so much synthetic text, written under TMPDIR
parity DOCS   parity-aware BPE of 32,768 beside the tokenizers library's, on JSONL cut by language
recipes DOCS  bytes per token, by language, with and without parity, marks and an extension
"""

import json
import os
import re
import tempfile
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path

import measure
from train import texts, tokenshard, write_documents

PARITY = "parity={ratios: {other: 1}}"
"""Compares the languages by bytes per token, as the library does."""
SIGNS = {  # The first with three matches in a document's start names its language.
    "japanese": "[ぁ-ん]",
    "korean": "[가-힣]",
    "chinese": "[一-鿿]",
    "khmer": "[ក-អ]",
    "hindi": "[अ-ह]",
    "russian": "[а-я]",
    "greek": "[α-ω]",
    "arabic": "[ا-ي]",
    "vietnamese": "[ơưạảế]",
    "polish": "[łąęż]",
    "turkish": "[ığş]",
    "portuguese": "ão|ões",
    "german": r"\b(und|nicht|ist)\b",
    "french": r"\b(les|est|une)\b",
    "spanish": r"\b(los|las|y)\b",
    "dutch": r"\b(het|een|van)\b",
}


def by_language(docs):
    """A rough sorting by script and common words. Documents that show no sign are `other`."""
    languages = defaultdict(list)
    for text in texts(docs):
        found = (name for name, sign in SIGNS.items() if len(re.findall(sign, text[:1500])) > 2)
        languages[next(found, "other")].append(text)
    return dict(sorted(languages.items()))


def write_languages(folder, languages):
    folder.mkdir()
    for name, documents in languages.items():
        write_documents(folder / f"{name}.jsonl", documents)
    return folder


@contextmanager
def peak_disk(folder):
    """Gives a list whose greatest entry is the most that `folder` was seen to hold."""
    sizes, done = [0], threading.Event()

    def watch():
        while not done.wait(1):
            with suppress(FileNotFoundError):
                sizes.append(sum(path.stat().st_size for path in folder.rglob("*")))

    threading.Thread(target=watch, daemon=True).start()
    yield sizes
    done.set()


def size(flags, folder):
    import languages

    from tokenshard.units import parse_size

    docs = Path(flags.input)
    if not docs.is_dir():
        docs = languages.write(folder / "text", parse_size(flags.input), flags.threads)
    text_bytes = sum(path.stat().st_size for path in docs.rglob("*.txt"))
    options = ["--kind", "superbpe", "--vocab-size", 200_000, "--memory", "4G"]
    options += ["--threads", flags.threads]
    before = os.times()
    with peak_disk(folder / "out") as sizes:
        model = folder / "out" / "tokenizer.json"
        result = measure.run(tokenshard, docs, model, options, cores=flags.threads)
    _, _, user, system, elapsed = (now - then for now, then in zip(os.times(), before, strict=True))
    yield {
        "synthetic GB": text_bytes / 1e9,
        "seconds": result.seconds,
        "seconds a GB": result.seconds / text_bytes * 1e9,
        "cores busy": (user + system) / elapsed,
        "peak MB": result.peak_mb,
        "scratch / text": max(sizes) / text_bytes,
    }


def library_parity(folder, merges, pattern):
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    split = pre_tokenizers.Split(Regex(pattern), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, byte_level])
    trainer = trainers.ParityBpeTrainer(
        num_merges=merges, initial_alphabet=byte_level.alphabet(), show_progress=False
    )
    paths = sorted(Path(folder).iterdir())
    trainer.train_from_iterator(tokenizer, list(map(texts, paths)), ratio=[1.0] * len(paths))
    return json.loads(tokenizer.to_str())["model"]["merges"]


def parity(flags, folder):
    from tokenshard.tokenizers.bytelevel.pretokenizing.patterns import SUPERBPE_STAGE1

    docs, model = write_languages(folder / "text", by_language(flags.input)), folder / "ours.json"
    options = ["--kind", "bpe", "--vocab-size", 32_768, "--threads", flags.threads]
    limits = {"cores": flags.threads, "repeats": flags.repeats}
    ours = measure.run(tokenshard, docs, model, [*options, "--set", PARITY], **limits)
    arguments = docs, 32_768 - 257, SUPERBPE_STAGE1
    theirs = measure.run(library_parity, *arguments, python=flags.peers, **limits)
    same = theirs.value == json.loads(model.read_bytes())["model"]["merges"]
    verdict = "same" if same else "DIFFERENT"
    notes = {
        "tokenshard": f"{len(list(docs.iterdir()))} languages",
        "tokenizers": f"{theirs.seconds / ours.seconds:.1f}x our time, "
        f"{theirs.peak_mb / ours.peak_mb:.1f}x our memory, {verdict} merges",
    }
    for (name, note), result in zip(notes.items(), (ours, theirs), strict=True):
        yield {"trainer": name, "seconds": result.seconds, "peak MB": result.peak_mb, "note": note}


def recipes(flags, folder):
    """Every 20th document of each language is held out."""
    from tokenshard import load_tokenizer

    languages = by_language(flags.input)
    kept = {name: [t for n, t in enumerate(each) if n % 20] for name, each in languages.items()}
    docs = write_languages(folder / "text", kept)
    base = load_tokenizer(flags.model)
    trainings = {
        "bpe 8192": ("bpe", 8192, docs),
        "bpe": ("bpe", 32_768, docs),
        "bpe 131072": ("bpe", 131_072, docs),
        "bpe, parity": ("bpe", 32_768, docs, PARITY),
        "superbpe": ("superbpe", 32_768, docs, "superword_pattern=authors"),
        "superbpe, marks": ("superbpe", 32_768, docs, "superword_pattern=marks"),
        "model + 4000 khmer": (
            *("bpe", base.vocab_size + 4000, docs / "khmer.jsonl"),
            f"extend={flags.model}",
        ),
    }
    models = {"model": base}
    for number, (name, (kind, vocab_size, source, *settings)) in enumerate(trainings.items()):
        model = folder / str(number) / "tokenizer.json"
        options = [word for setting in settings for word in ("--set", setting)]
        tokenshard(str(source), str(model), ["--kind", kind, "--vocab-size", vocab_size, *options])
        models[name] = load_tokenizer(model)
    for language, documents in languages.items():
        held = documents[::20]
        text_bytes = sum(len(text.encode()) for text in held)
        row = {"language": language, "MB": sum(len(t.encode()) for t in kept[language]) / 1e6}
        yield row | {n: text_bytes / sum(map(len, m.encode_batch(held))) for n, m in models.items()}


def main():
    parser = measure.parser(None)
    parser.usage = f"%(prog)s CASE INPUT [options]\n\n{__doc__}"
    cases = {case.__name__: case for case in (size, parity, recipes)}
    parser.add_argument("case", choices=cases)
    parser.add_argument("input", help="for `size`, also a folder that languages.py wrote")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--model", default="gpt2", help="the tokenizer that `recipes` extends")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = list(cases[flags.case](flags, Path(folder)))
    measure.report(rows, flags.json, input=Path(flags.input).name, threads=flags.threads)


if __name__ == "__main__":
    main()
