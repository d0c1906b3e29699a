"""Cutting a byte-level BPE vocabulary down to the tokens that some documents use most."""

import heapq
import json
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenshard import console, files, tokenizers
from tokenshard.documents import Batch, Documents
from tokenshard.errors import InputError
from tokenshard.tokenizers import Options, Tokenizer, engines, folders
from tokenshard.tokenizers.bytelevel.kernel._tables import live_merges
from tokenshard.tokenizers.bytelevel.model_files import tokenizer_json
from tokenshard.tokenizers.bytelevel.model_files.tokenizer_json import Json
from tokenshard.tokenizers.bytelevel.vocabulary import Vocabulary
from tokenshard.training.kinds.extension import as_tokenizer_json

ID_MAP = "id_map.json"
Parts = Mapping[int, tuple[int, int]]
"""For each token that a merge makes, the two that it is made from."""


def prune_to_file(
    location: str, vocab_size: int, documents: Documents, out: Path, threads: int
) -> None:
    """Write the pruned tokenizer as `out`, with the files for other libraries and the id map."""
    _check_destination(out)
    source = _Source(location)
    source.check_size(vocab_size)
    uses = count_uses(source.tokenizer, documents, threads)
    old_ids = choose({n: uses[n] for n in source.names}, source.parts, source.fixed, vocab_size)
    pruned = source.keeping(old_ids)
    out.parent.mkdir(parents=True, exist_ok=True)
    files.write_json(out.with_name(ID_MAP), old_ids)
    pruned.save(out.parent)
    share = sum(uses[n] for n in old_ids) / max(sum(uses), 1)
    console.say(
        f"Wrote a vocabulary of {vocab_size:,} to {out.parent}, with {ID_MAP}. "
        f"It keeps {share:.2%} of the {sum(uses):,} tokens in the documents."
    )
    console.say(engines.summary(pruned, list(out.parent.iterdir())))


def _check_destination(out: Path) -> None:
    """Raise unless the folder is new, since a model's weights may depend on the ids there."""
    if out.name != "tokenizer.json" or any(folder.is_file() for folder in out.parents):
        raise InputError(f"{out}: pruning writes a folder.\nName FOLDER/tokenizer.json.")
    if any(out.parent.glob("[!.]*")):
        raise InputError(f"{out.parent}: this folder is not empty.\nName a new one, or empty it.")


def count_uses(tokenizer: Tokenizer, documents: Documents, threads: int) -> list[int]:
    """Return how often each id occurs in the documents, without their delimiters."""

    def count(batch: Batch) -> NDArray[np.int64]:
        encoded = tokenizer.encode_batch(batch)
        found = np.bincount(encoded.ids, minlength=tokenizer.vocab_size)
        found[tokenizer.placeholder] -= len(batch)
        return found

    progress = console.Progress("Counting tokens", documents.size)
    uses = np.zeros(tokenizer.vocab_size, np.int64)
    for found in documents.map(count, threads, progress.advance):
        uses += found
    return list(uses.tolist())


def choose(uses: Mapping[int, int], parts: Parts, fixed: Collection[int], size: int) -> list[int]:
    """Return the `size` ids to keep, in order, or more if the `fixed` ones and their parts are.

    Again and again, this removes the least used token that no kept token is made from, and passes
    its uses to its parts. Among equals, the highest id goes first.
    """
    kept = dict(uses)
    wholes = Counter(part for pair in parts.values() for part in pair)
    # A token's uses change only while another is made from it, so no entry goes stale.
    removable = [(count, -n) for n, count in kept.items() if not wholes[n] and n not in fixed]
    heapq.heapify(removable)
    while len(kept) > size and removable:
        token = -heapq.heappop(removable)[1]
        count = kept.pop(token)
        for part in parts.get(token, ()):
            kept[part] += count
            wholes[part] -= 1
            if not wholes[part] and part not in fixed:
                heapq.heappush(removable, (kept[part], -part))
    return sorted(kept)


class _Source:
    """The tokenizer that is pruned, as a tokenizer.json and the settings beside it."""

    def __init__(self, location: str) -> None:
        self._location = location
        self.tokenizer = tokenizer = tokenizers.load(location)
        vocabulary = getattr(tokenizer.plain, "vocabulary", None)
        if not isinstance(vocabulary, Vocabulary) or vocabulary.metaspace:
            raise InputError(
                f"{location}: only a byte-level BPE tokenizer can be pruned.\n"
                "Give its tokenizer.json, rank file or built-in name."
            )
        (_, self._model), *self._settings = tokenizer.origin.contents or [("", b"")]
        if vocabulary.merges is None:
            self._model = as_tokenizer_json(location, vocabulary)
        document = json.loads(self._model)
        added = {token["content"]: token["id"] for token in document.get("added_tokens") or []}
        ids = document["model"]["vocab"] | added
        self.names: dict[int, str] = {index: name for name, index in ids.items()}
        rows = live_merges(vocabulary.tokens, vocabulary.merges).rows
        self.parts = {made: (a, b) for a, b, _, made in rows[rows[:, 2].argsort()].tolist()}
        """In the order of their ranks. Merges that can never apply are left out."""
        self.fixed = {
            *(n for n, token in enumerate(vocabulary.tokens) if len(token) == 1),
            *added.values(),
            *(holder[key] for holder, key in _id_places(document)),
            *(ids[name] for name in self._named(document) if name in ids),
            *(n for n in (tokenizer.bos_id, tokenizer.eos_id) if n >= 0),
        }
        """The bytes, the added and special tokens, and any other that a setting refers to."""

    def _named(self, document: Json) -> Iterator[str | None]:
        """Yield the tokens that have a role, such as padding, and may be ordinary ones."""
        configs = (folders.CONFIG, folders.SPECIAL_TOKENS)
        beside = (json.loads(data) for name, data in self._settings if name in configs)
        for config in (document["model"], *beside):
            yield from (folders.token_name(config[key]) for key in config if key.endswith("_token"))

    def check_size(self, size: int) -> None:
        needed, new = set[int](), self.fixed
        while new:
            needed |= new
            new = {part for token in new for part in self.parts.get(token, ())} - needed
        if not len(needed) <= size <= len(self.names):
            raise InputError(
                f"{self._location}: it has {len(self.names):,} tokens, and its bytes and its added "
                f"and special tokens need {len(needed):,}.\nGive a --vocab-size between the two."
            )

    def keeping(self, old_ids: Sequence[int]) -> Tokenizer:
        """Return the tokenizer that has only these ids, numbered again in the same order."""
        new_ids = {old: new for new, old in enumerate(old_ids)}
        document = json.loads(self._model)
        model = document["model"]
        listed = set(model["vocab"].values())
        model["vocab"] = {self.names[old]: new for old, new in new_ids.items() if old in listed}
        pairs = (pair for made, pair in self.parts.items() if made in new_ids)
        model["merges"] = [[self.names[left], self.names[right]] for left, right in pairs]
        for holder, key in _id_places(document):
            holder[key] = new_ids[holder[key]]
        contents = [("tokenizer.json", _serialized(document))]
        ids = {self.names[old]: new for old, new in new_ids.items()}
        contents += [(name, _renumbered(name, data, ids)) for name, data in self._settings]
        origin = self.tokenizer.origin
        options = _with_new_ids(origin.options, new_ids.__getitem__)
        return replace(
            origin, model="tokenizer.json", contents=tuple(contents), options=options
        ).load()


def _id_places(document: Json) -> Iterator[tuple[Any, int | str]]:
    """Yield the container and the key of each id that a tokenizer.json has outside its model."""
    yield from ((token, "id") for token in document.get("added_tokens") or [])
    if document.get("padding"):
        yield document["padding"], "pad_id"
    for step in tokenizer_json.steps(document.get("post_processor"), "processors"):
        yield from ((step[role], 1) for role in ("cls", "sep") if role in step)
        for token in step.get("special_tokens", {}).values():
            yield from ((token["ids"], place) for place in range(len(token["ids"])))


def _renumbered(name: str, data: bytes, ids: Mapping[str, int]) -> bytes:
    """Return one of transformers' settings files, with each added token under its new id."""
    if name == folders.ADDED_TOKENS:
        return _serialized({text: ids[text] for text in json.loads(data) if text in ids})
    if name == folders.CONFIG and (config := json.loads(data)).get("added_tokens_decoder"):
        listed = config["added_tokens_decoder"].values()
        by_id = {ids[token["content"]]: token for token in listed if token["content"] in ids}
        return _serialized(config | {"added_tokens_decoder": by_id})
    return data


def _with_new_ids(options: Options, new_id: Callable[[int], int]) -> Options:
    """Return the options, in which a start or end token may be given by its id."""
    start, end = (
        str(new_id(int(token))) if token and token.isdecimal() else token
        for token in (options.delimiter, options.end_token)
    )
    return replace(options, delimiter=start, end_token=end)


def _serialized(value: Json) -> bytes:
    return f"{json.dumps(value, ensure_ascii=False, indent=2)}\n".encode()
