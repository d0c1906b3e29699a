"""Small corpora, and training on them as the workflow does."""

import json
import random
import tempfile
from pathlib import Path

from tokenshard import training
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.documents import Documents, Reading
from tokenshard.tokenizers.bytelevel import alphabet
from tokenshard.tokenizers.bytelevel.model_files import tokenizer_json


def write_documents(path, texts):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def read_texts(path):
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line)["text"] for line in lines]


def train(folder, docs, threads=2, **settings):
    """Count and train in a new folder under `folder`. `docs` is a file, texts or Documents."""
    folder = Path(tempfile.mkdtemp(dir=folder))
    if not isinstance(docs, Path | Documents):
        docs = write_documents(folder / "docs.jsonl", docs)
    documents = Documents.whole([docs], Reading()) if isinstance(docs, Path) else docs
    settings = TokenizerSettings(**settings)
    resources = {"threads": threads, "scratch": folder / "scratch"}
    training.count(settings, documents, folder / "counts", **resources)
    return training.train(settings, documents, folder / "counts", folder / "out", **resources)


def prose(seed, docs=200, words=60):
    """Made-up text whose words and phrases recur as a language's do."""
    rng = random.Random(seed)
    syllables = [c + v for c in ["", *"bdklmnst", "ч", "ll"] for v in [*"aeio", "é", "aa"]]
    lexicon = ["".join(rng.choices(syllables, k=rng.randint(1, 4))) for _ in range(600)]
    lexicon[5:5] = ["1984", "7", "世界", "Don't", "NASA", "🙂", "e\u0301", "--"]
    weights = [1 / rank for rank in range(1, len(lexicon) + 1)]
    gaps = [" "] * 30 + [", ", ". ", ": ", "\n", ".\n\n", "  ", "\t", " \r\n", "...", "\u00a0"]
    return [
        "".join(
            w + rng.choice(gaps) for w in rng.choices(lexicon, weights, k=rng.randint(1, words))
        )
        for _ in range(docs)
    ]


def read_merges(path):
    return [tuple(map(alphabet.unspell, pair)) for pair in tokenizer_json.read_merges(path)]
