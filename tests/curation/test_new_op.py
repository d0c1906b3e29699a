"""A new operation on documents takes one class, one registration and its config key."""

import sys

import numpy as np
from support.documents import jsonl, write

from tokenshard import ops
from tokenshard.config.loading import load_settings
from tokenshard.config.source import SourceSettings
from tokenshard.engine.steps import Build
from tokenshard.ops.base import Applied, DocumentOp
from tokenshard.recipes import source
from tokenshard.recipes.recipe import Phase, Recipe
from tokenshard.sources.cache import SourceCache
from tokenshard.sources.chunks import documents_of
from tokenshard.sources.streams import TrainingText


class MinBytes(DocumentOp):
    def __init__(self, least):
        self._least = least

    def apply(self, documents):
        sizes = np.concatenate([np.diff(rows.batch.offsets) for rows in documents])
        return Applied(sizes >= self._least, set())


class WithMinBytes(SourceSettings):
    min_bytes: int | None = None


def test_a_registered_operation_chooses_beside_where_and_is_cached_by_its_value(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(ops.OPS, "min_bytes", "operations:MinBytes")
    monkeypatch.setitem(sys.modules, "operations", sys.modules[__name__])
    monkeypatch.setattr(source, "SourceSettings", WithMinBytes)
    write(tmp_path / "a.jsonl", jsonl(["x" * size for size in range(1, 9)]))

    def sizes(least):
        settings = WithMinBytes(min_bytes=least, where="length(text) < 7")
        phase = Phase("", (source.Entry.of("a", "a.jsonl", settings, False),), None)
        text = TrainingText(Build(load_settings(), in_job=True).get(SourceCache), Recipe((phase,)))
        text.begin(phase)
        [[group]] = (stream.groups for stream in text.streams.values())
        return list(map(len, documents_of(group.chunks).texts()))

    assert sizes(3) == [3, 4, 5, 6]
    assert sizes(5) == [5, 6]
