"""Byte-level BPE, with the merges of the tokenizers library's trainer."""

from pathlib import Path

from tokenshard.tokenizers.bytelevel import patterns, rank_file, tokenizer_json
from tokenshard.tokenizers.bytelevel.vocabulary import Vocabulary
from tokenshard.training.base import Job, Trained
from tokenshard.training.bytelevel import ByteLevelTrainer
from tokenshard.training.lexicon import Rules

COMPANIONS = ("merges.txt", "vocab.json")


class BpeTrainer(ByteLevelTrainer):
    keys = ("pattern", "special_tokens")
    companions = (*COMPANIONS, "tokenizer.tiktoken")
    default_pattern = patterns.SUPERBPE_STAGE1

    def train(self, job: Job, counts: Path, out: Path) -> Trained:
        merges = self.learn_words(job, counts, self.ordinary_size, Rules()).merges()
        vocabulary = Vocabulary.from_merges(merges, self.pattern, self.special_tokens)
        self.prepare_to_write(vocabulary.tokens, len(vocabulary.tokens))
        written = [*write(vocabulary, out), out / "tokenizer.tiktoken"]
        rank_file.write(vocabulary, written[-1])
        return Trained(written, {"vocab_size": len(vocabulary.tokens), "merges": len(merges)})


def write(vocabulary: Vocabulary, out: Path) -> list[Path]:
    model, merges, vocab = (out / name for name in ("tokenizer.json", *COMPANIONS))
    tokenizer_json.write(vocabulary, model)
    tokenizer_json.write_merges(vocabulary, merges)
    tokenizer_json.write_vocab(vocabulary, vocab)
    return [model, merges, vocab]
