"""What a new tokenizer inherits from the one that `extend` names."""

import json
import re
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tokenshard import console, files, hub, tokenizers
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.errors import InputError
from tokenshard.tokenizers import Options, Tokenizer, folders
from tokenshard.tokenizers.base import NoPatternError
from tokenshard.tokenizers.bytelevel import alphabet
from tokenshard.tokenizers.bytelevel.kernel._tables import live_merges
from tokenshard.tokenizers.bytelevel.model_files import tokenizer_json
from tokenshard.tokenizers.bytelevel.pretokenizing import patterns
from tokenshard.tokenizers.bytelevel.vocabulary import Vocabulary
from tokenshard.training.budget import Budget

_READING_A_BYTE = 24
"""What loading a tokenizer holds for each byte of its file."""
_RESPELLED = {
    patterns.R50K: patterns.GPT2,
    patterns.CL100K: patterns.CL100K.replace("{1,3}+", "{1,3}").replace("$", r"\z"),
}
"""tiktoken's patterns, written so that the tokenizers library reads them alike."""


def local_model(location: str) -> Path | None:
    """Return the model file at `location`, or None if it is built in, on the Hub, or absent."""
    named = location in tokenizers.NAMES or hub.is_hub_path(location)
    return (
        None if named or not Path(location).expanduser().exists() else tokenizers.locate(location)
    )


def _bare_merges(location: str) -> Path | None:
    """Return the path at `location` if it is a merges.txt with no vocab.json, or else None."""
    path = local_model(location)
    return path if path and path.suffix == ".txt" else None


def _load(
    settings: TokenizerSettings, budget: Budget, options: Options
) -> tuple[Tokenizer, Vocabulary]:
    location = str(settings.extend)
    if path := local_model(location):
        budget.standing += (need := _READING_A_BYTE * path.stat().st_size)
        budget.require(need, f"to read {location}")
    try:
        tokenizer = tokenizers.load(location, options)
    except NoPatternError as error:  # Its remedy, `pattern`, cannot go with `extend`.
        cause = str(error).splitlines()[0]
        raise InputError(f"{cause}\nSet `extend` to the model's tokenizer.json.") from error
    vocabulary = getattr(tokenizer.plain, "vocabulary", None)
    if not isinstance(vocabulary, Vocabulary) or vocabulary.metaspace:
        raise InputError(
            f"{location}: only a byte-level BPE tokenizer can be extended.\n"
            "Give its tokenizer.json, merges.txt or built-in name."
        )
    if (transform := tokenizer.transform and tokenizer.transform.name) != settings.transform:
        raise InputError(
            f"{location}: its text transform is {transform or 'none'}, and an extension must "
            f"have the same.\nSet text_transform to {transform or 'null'}."
        )
    return tokenizer, vocabulary


def check_additions(
    settings: TokenizerSettings, base: Vocabulary, special_tokens: list[str]
) -> None:
    """Raise unless these special tokens can be added to `base`."""
    location, ordinary = settings.extend, set(base.tokens) - {b""}
    if taken := [text for text in special_tokens if alphabet.unspell(text) in ordinary]:
        raise InputError(
            f"{location}: {taken[0]!r} is an ordinary token there.\n"
            "Set special_tokens to others, or to [] to keep only that tokenizer's own."
        )
    if (ids := len(base.tokens) + len(special_tokens)) > (settings.vocab_size or 0):
        raise InputError(
            f"{location}: with the special tokens it already has {ids} ids.\n"
            "Raise vocab_size above that: it counts the old tokens and the new."
        )


class Original:
    """The tokenizer that `extend` names. Its extension keeps all of it."""

    def __init__(self, settings: TokenizerSettings, budget: Budget) -> None:
        location = str(settings.extend)
        if _bare_merges(location):
            raise InputError(
                f"{location}: with no vocab.json beside it, this does not say which ids to keep.\n"
                "Give the model's tokenizer.json."
            )
        tokenizer, self.vocabulary = _load(settings, budget, Options())
        (_, self._model), *beside = tokenizer.origin.contents or [("", b"")]
        self._beside = {name: data for name, data in beside if name in folders.SETTINGS}
        if self.vocabulary.merges is None:
            self._model = as_tokenizer_json(location, self.vocabulary)
            self.vocabulary = tokenizer_json.parse(json.loads(self._model), Path(location))

    def write(
        self, merges: list[tuple[bytes, bytes]], special_tokens: list[str], out: Path
    ) -> list[Path]:
        """Write the tokenizer's files with more merges, each of which makes a new token."""
        document, first = json.loads(self._model), len(self.vocabulary.tokens)
        model, added = document["model"], document.get("added_tokens") or []
        pairs = [list(map(alphabet.spell, pair)) for pair in merges]
        for index, text in enumerate(special_tokens, first + len(pairs)):
            added.append(tokenizer_json.special_token(text, index))
        # The library would renumber an added token that is not in the vocabulary, to follow it.
        ids = model["vocab"] | {token["content"]: token["id"] for token in added}
        ids |= {left + right: index for index, (left, right) in enumerate(pairs, first)}
        model["vocab"] = dict(sorted(ids.items(), key=lambda entry: entry[1]))
        lines = [each if isinstance(each, str) else " ".join(each) for each in model["merges"]]
        lines += map(" ".join, pairs)
        as_lines = model["merges"] and isinstance(model["merges"][0], str)
        model["merges"] = lines if as_lines else model["merges"] + pairs
        texts = {
            "tokenizer.json": json.dumps(
                document | {"added_tokens": added}, ensure_ascii=False, indent=2
            ),
            "merges.txt": "\n".join(["#version: 0.2", *lines]),
            "vocab.json": json.dumps(model["vocab"], ensure_ascii=False),
        }
        contents = {name: f"{text}\n".encode() for name, text in texts.items()} | self._beside
        return [files.write_bytes(out / name, data) for name, data in contents.items()]


def _with_merges(vocabulary: Vocabulary) -> Vocabulary:
    """List the merges of a rank file's vocabulary: for each token, the one pair that makes it."""
    if vocabulary.merges is not None:
        return vocabulary
    live = sorted(live_merges(vocabulary.tokens, None).rows.tolist(), key=lambda row: row[2])
    return replace(vocabulary, merges=[(left, right) for left, right, _, _ in live])


def as_tokenizer_json(location: str, ranks: Vocabulary) -> bytes:
    """Convert a rank file's vocabulary to the bytes of a tokenizer.json."""
    pattern = str(ranks.splits[0])
    if pattern not in _RESPELLED and re.search(patterns.DIALECTS_DIFFER, pattern):
        raise InputError(
            f"{location}: a tokenizer.json would read its pattern differently.\n"
            "Give the model's own tokenizer.json."
        )
    with TemporaryDirectory() as folder:
        path = Path(folder, "tokenizer.json")
        splits = (_RESPELLED.get(pattern, pattern),)
        tokenizer_json.write(replace(_with_merges(ranks), splits=splits), path)
        return path.read_bytes()


def first_stage(settings: TokenizerSettings, budget: Budget, transition: int | None) -> Vocabulary:
    """Return SuperBPE's first stage from `extend`: its ids and merges, plus any missing bytes."""
    location = str(settings.extend)
    if path := _bare_merges(location):
        budget.require(_READING_A_BYTE * path.stat().st_size, f"to read {location}")
        spelled = tokenizer_json.read_merges(path)
        pairs = [(alphabet.unspell(left), alphabet.unspell(right)) for left, right in spelled]
        return _leading(Vocabulary.from_merges(pairs), location, transition)
    is_pair = tokenizers.identify(location)[0].converts
    # A pair of files holds no pattern, and none is used: naming one spares the guess.
    tokenizer, given = _load(settings, budget, Options(pattern="gpt2" if is_pair else None))
    if not is_pair:
        _say_what_is_dropped(settings, tokenizer, given)
    added = {text: token.id for text, token in given.added_tokens.items()}
    special = dict(given.special_tokens)
    special |= {text: index for text, index in added.items() if not given.tokens[index]}
    tokens = list(given.tokens)
    for index in special.values():
        tokens[index] = b""
    ids = {token: index for index, token in enumerate(tokens)}
    tokens += [token for byte in alphabet.BYTE_ORDER if (token := bytes([byte])) not in ids]
    pairs = _with_merges(given).merged_bytes()
    merges = [pair for pair in pairs if {*pair, b"".join(pair)} <= ids.keys()]
    base = Vocabulary(tokens, [(ids[a], ids[b]) for a, b in merges], special_tokens=special)
    return _leading(base, location, transition)


def _say_what_is_dropped(
    settings: TokenizerSettings, tokenizer: Tokenizer, given: Vocabulary
) -> None:
    has = {
        "its pre-tokenizer": True,
        "any post-processor": given.merges is not None,
        "its NFC normalizer (set `normalizer: nfc` to keep it)": given.nfc
        and not settings.normalizer,
        "its `ignore_merges`": given.ignore_merges and given.merges is not None,
        "the search for its added tokens, which become special": given.added_tokens,
        "its tokenizer_config.json and any chat template": tokenizer.origin.contents[1:],
    }
    console.warn(
        f"{settings.extend}: SuperBPE inherits its tokens and merges, and drops "
        f"{'; '.join(part for part, present in has.items() if present)}. "
        "For a drop-in replacement, extend it with kind `bpe`."
    )


def _leading(base: Vocabulary, location: str, transition: int | None) -> Vocabulary:
    """Keep only the first `transition` merges, and renumber the remaining tokens in order.

    A special token that would have to move is given the id -1, to be numbered after the rest.
    """
    merges = base.merged_bytes()
    if transition is None or transition == len(merges):
        return base
    if transition > len(merges):
        raise InputError(
            f"{location}: the transition, {transition}, is beyond its "
            f"{len(merges)} merges.\nLower transition, or remove it to inherit them all."
        )
    merges = merges[:transition]
    kept = {token for left, right in merges for token in (left, right, left + right)}
    is_kept = [len(token) < 2 or token in kept for token in base.tokens]
    unmoved = [*is_kept, False].index(False)
    later = zip(base.tokens[unmoved:], is_kept[unmoved:], strict=True)
    tokens = [*base.tokens[:unmoved], *(token for token, keep in later if token and keep)]
    ids = {token: index for index, token in enumerate(tokens)}
    special = {text: n if n < unmoved else -1 for text, n in base.special_tokens.items()}
    return Vocabulary(tokens, [(ids[a], ids[b]) for a, b in merges], special_tokens=special)
