"""Time chats, `parse_special` and fill in the middle on one thread, in CPU time.

The chats are made of the documents' text, in four messages each, and `parse_special` meets a token
after as many characters as a message has. The fastest of several passes counts. We go from JSONL to
ids in memory. transformers starts from rows that are already in memory, and takes them one call for
each, or a thousand to a call if that is sooner.
"""

import json
import tempfile
import time
from itertools import islice
from pathlib import Path

import measure

ROUNDS = 20


def tokenshard(model: str, docs: str, settings: dict[str, object], chats: bool) -> measure.Row:
    from tokenshard import load_tokenizer
    from tokenshard.documents import Documents
    from tokenshard.ops import in_context, ops_of
    from tokenshard.ops.base import EncodingOp
    from tokenshard.shards import encode_documents

    tokenizer, documents = load_tokenizer(model), Documents.whole([Path(docs)])
    context = {"seed": 0, "delimiters": (None, None), "template": None, "model_files": None}
    ops, times = in_context(ops_of(settings, EncodingOp), context, chats), []
    for _ in range(2 if chats else ROUNDS):
        started, encoded = time.process_time(), encode_documents(tokenizer, documents, 1, ops=ops)
        tokens = sum(len(each.ids) - len(each.offsets) + 1 for each in encoded)
        times.append(time.process_time() - started)
    return {"seconds": min(times), "tokens": tokens}


def transformers(model: str, docs: str) -> measure.Row:
    from transformers import PreTrainedTokenizerFast

    tokenizer, times = PreTrainedTokenizerFast.from_pretrained(model), []
    chats = [json.loads(line)["text"] for line in Path(docs).read_bytes().splitlines()]
    for step in (1, 1000):
        started, groups = (
            time.process_time(),
            (chats[n : n + step] for n in range(0, len(chats), step)),
        )
        encoded = (tokenizer.apply_chat_template(group)["input_ids"] for group in groups)
        tokens = sum(len(ids) for group in encoded for ids in group)
        times.append(time.process_time() - started)
    return {"seconds": min(times), "tokens": tokens}


def write_rows(path: Path, values: list[object], copies: int = 1) -> Path:
    lines = (json.dumps({"text": each}, ensure_ascii=False) + "\n" for each in values)
    path.write_bytes("".join(lines).encode() * copies)
    return path


def main() -> None:
    from tokenshard import load_tokenizer
    from tokenshard.documents import Documents

    parser = measure.parser(__doc__)
    add = parser.add_argument
    add("docs", type=Path, help="a JSONL file with a `text` field")
    add("model", help="a folder of transformers', with a chat template and tokens for `fim`")
    add("--documents", type=int, default=2000, help="how many of the leading ones to take")
    add("--message-chars", type=int, default=500)
    flags = parser.parse_args()

    texts = list(Documents.whole([flags.docs]).head(flags.documents).texts())
    whole, step = "\n".join(texts), flags.message_chars
    said = (whole[at : at + step] for at in range(0, len(whole), step))
    chats: list[object] = []
    while four := list(islice(said, 4)):
        chats.append(
            [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(four)]
        )
    marker = next(iter(load_tokenizer(flags.model).special_tokens))
    marked = [marker.join(t[at : at + step] for at in range(0, len(t), step)) for t in texts]
    size, rows = len(whole.encode()) / 1e6, list[measure.Row]()
    with tempfile.TemporaryDirectory() as scratch:
        plain, special, chat, longer = (
            write_rows(Path(scratch, f"{number}.jsonl"), *content)
            for number, content in enumerate([(texts,), (marked,), (chats,), (chats, 8)])
        )
        cases = {
            "plain": (tokenshard, plain, {}, False),
            "parse_special": (tokenshard, special, {"parse_special": True}, False),
            "fim, rate 0.5": (tokenshard, plain, {"fim": {"rate": 0.5}}, False),
            "fim, rate 1": (tokenshard, plain, {"fim": {"rate": 1}}, False),
            "chats": (tokenshard, chat, {}, True),
            "chats, 8 copies": (tokenshard, longer, {}, True),
            "chats, transformers": (transformers, chat),
        }
        for name, (function, docs, *others) in cases.items():
            python = flags.peers if function is transformers else None
            result = measure.run(function, flags.model, docs, *others, python=python, cores=1)
            megabytes = size * (8 if docs == longer else 1)
            row = {"case": name, "MB": megabytes, "tokens": result.value["tokens"]}
            rows.append(
                row | {"MB/s": megabytes / result.value["seconds"], "peak MB": result.peak_mb}
            )
    measure.report(rows, flags.json, docs=flags.docs.name)


if __name__ == "__main__":
    main()
