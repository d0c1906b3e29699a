"""Byte-level BPE, with the merges of the tokenizers library's trainer."""

from pathlib import Path

from tokenshard.tokenizers.bytelevel import patterns, rank_file, tokenizer_json
from tokenshard.tokenizers.bytelevel.vocabulary import Vocabulary
from tokenshard.training.base import Job, Trained
from tokenshard.training.bytelevel import ByteLevelTrainer
from tokenshard.training.lexicon import Rules


class BpeTrainer(ByteLevelTrainer):
    keys = ("pattern", "special_tokens")
    default_pattern = patterns.SUPERBPE_STAGE1

    def train(self, job: Job, counts: Path, out: Path) -> Trained:
        merges = self.learn_words(job, counts, self.ordinary_size, Rules()).merges()
        vocabulary = Vocabulary.from_merges(merges, self.pattern, self.special_tokens)
        self.prepare_to_write(vocabulary.tokens, len(vocabulary.tokens))
        written = [*write(vocabulary, out), out / "tokenizer.tiktoken"]
        rank_file.write(vocabulary, written[-1])
        return Trained(written, {"vocab_size": len(vocabulary.tokens), "merges": len(merges)})


def write(vocabulary: Vocabulary, out: Path) -> list[Path]:
    writers = {
        out / "tokenizer.json": tokenizer_json.write,
        out / "merges.txt": tokenizer_json.write_merges,
        out / "vocab.json": tokenizer_json.write_vocab,
    }
    for path, writer in writers.items():
        writer(vocabulary, path)
    return list(writers)
