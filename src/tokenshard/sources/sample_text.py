"""A tokenizer's training text, in a form that a plan can hold."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tokenshard.documents import Documents, Part
from tokenshard.sources.chunks import Chunk


class Passage(NamedTuple):
    chunk: Chunk
    cut: int = 0
    """If nonzero, the chunk is a text file, and only lines within this many bytes are taken."""

    def part(self) -> Part:
        part = self.chunk.part()
        if not (self.cut and part.span):
            return part
        span = replace(part.span, text_bytes=self.cut)
        return part._replace(span=span, reading=replace(part.reading, stream=True))

    @property
    def size(self) -> int:
        return self.cut or self.chunk.text_bytes


@dataclass(frozen=True)
class SampleText:
    passages: list[list[Passage]]
    """One list or, with `languages`, one per language and then one per parallel text, if any."""
    languages: list[str] = field(default_factory=list)

    @property
    def chunks(self) -> list[Chunk]:
        """The chunks that are trained on, which the parallel texts are not."""
        return [each.chunk for own in self.passages[: len(self.languages) or 1] for each in own]

    @property
    def size(self) -> int:
        return sum(passage.size for each in self.passages for passage in each)

    def documents(self) -> Documents:
        texts = [Documents([passage.part() for passage in each]) for each in self.passages]
        if not (names := self.languages):
            return texts[0]
        from tokenshard.training.languages import Languages

        train, valid = texts[: len(names)], texts[len(names) :]
        return Languages(
            dict(zip(names, train, strict=True)), dict(zip(names, valid, strict=False))
        )
