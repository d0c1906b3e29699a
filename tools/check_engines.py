"""Count the documents to which transformers, tiktoken and llama.cpp give other ids than we do.

    python tools/check_engines.py DOCS FOLDER[=NAME]...

Each FOLDER holds a byte-level tokenizer.json. NAME is the llama.cpp pre-tokenizer to try, if not
the one that tokenshard names. This needs transformers and gguf, and `llama-tokenize` on the PATH.
It fails if any document differs in an engine that tokenshard says gives the same ids.
"""

import base64
import json
import subprocess
import sys
import unicodedata
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf
import tiktoken
from transformers import AutoTokenizer

from tokenshard import load_tokenizer
from tokenshard.documents.locations import open_documents
from tokenshard.tokenizers import Tokenizer, engines
from tokenshard.tokenizers.base import UnsupportedError
from tokenshard.tokenizers.delimiters import name_of

Ids = list[list[int]]


def by_transformers(folder: Path, texts: list[str]) -> Ids:
    return AutoTokenizer.from_pretrained(folder)(texts, add_special_tokens=False).input_ids


def by_tiktoken(folder: Path, texts: list[str]) -> Ids | None:
    if not (path := folder / "tiktoken_config.json").exists():
        return None
    config = json.loads(path.read_text())
    config.pop("normalizer", None)
    lines = (folder / "tokenizer.tiktoken").read_text().splitlines()
    ranks = {base64.b64decode(token): int(rank) for token, rank in map(str.split, lines)}
    return tiktoken.Encoding("", mergeable_ranks=ranks, **config).encode_ordinary_batch(texts)


def write_gguf(folder: Path, name: str, out: Path) -> None:
    """Write a GGUF file that holds only the vocabulary."""
    document = json.loads((folder / "tokenizer.json").read_text())
    tokens = {n: (text, gguf.TokenType.NORMAL) for text, n in document["model"]["vocab"].items()}
    for token in document["added_tokens"]:
        kind = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        tokens[token["id"]] = token["content"], kind
    texts, kinds = zip(*map(tokens.get, range(len(tokens))), strict=True)
    merges = document["model"]["merges"]
    writer = gguf.GGUFWriter(out, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(name)
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def by_llama_cpp(folder: Path, name: str, tokenizer: Tokenizer, texts: list[str]) -> Ids:
    """Encode all the texts in one process, with the end token between them."""
    with TemporaryDirectory() as scratch:
        write_gguf(folder, name, model := Path(scratch, "vocabulary.gguf"))
        flags = "--stdin", "--ids", "--no-bos", "--no-escape", "--log-disable"
        joined = name_of(tokenizer, tokenizer.eos_id).join(texts).encode()
        command = ["llama-tokenize", "--model", str(model), *flags]
        output = subprocess.run(command, input=joined, stdout=subprocess.PIPE, check=True).stdout
    documents: Ids = [[]]
    for index in json.loads(output):
        if index == tokenizer.eos_id:
            documents.append([])
        else:
            documents[-1].append(index)
    return documents


def check(folder: Path, tried: str, texts: list[str]) -> bool:
    """Print one line of the table, and return whether tokenshard's claims hold."""
    tokenizer, name = load_tokenizer(folder), tried
    with suppress(UnsupportedError):
        name = tried or engines.llama_cpp_name(tokenizer)
    texts = [text for text in texts if not any(each in text for each in tokenizer.special_tokens)]
    if tokenizer.vocabulary.nfc:
        texts = [unicodedata.normalize("NFC", text) for text in texts]
    ours = [ids.tolist() for ids in tokenizer.encode_batch(texts)]
    theirs = {
        "transformers": by_transformers(folder, texts),
        "tiktoken": by_tiktoken(folder, texts),
        f"llama.cpp as {name}": by_llama_cpp(folder, name, tokenizer, texts) if name else None,
    }
    differing = {
        engine: sum(a != b for a, b in zip(ours, ids, strict=True))
        for engine, ids in theirs.items()
        if ids is not None
    }
    counts = ", ".join(f"{engine} {count}" for engine, count in differing.items())
    print(f"{folder}: of {len(texts):,} documents, these differ: {counts}", flush=True)
    differing.pop(f"llama.cpp as {tried}", None)
    return not any(differing.values())


def main(docs: str, *folders: str) -> None:
    texts = list(open_documents(docs).texts())
    named = (argument.partition("=") for argument in folders)
    held = [check(Path(folder), name, texts) for folder, _, name in named]
    sys.exit(not all(held))


if __name__ == "__main__":
    main(*sys.argv[1:])
