import pytest
from support.blends import BlendProject, decoded


class CorpusProject(BlendProject):
    """The folder `web` is its corpus. Neither that nor its blend says what to hold out."""

    DATASET = "datasets/c_byte260"

    def __init__(self, folder):
        super().__init__(folder, docs="web", corpus="c", prefix="c", shard_size=10**7)
        self.phases(({"web": 1}, 1000))
        del self.blend["val_docs"]

    def splits(self):
        """Return the dataset's training texts, and its validation texts."""
        patterns = (f"{self.DATASET}/c_{split}_*.bin" for split in ("train", "val"))
        return tuple(decoded(self.tokens(pattern)) for pattern in patterns)

    def build(self, **config):
        self.make(self.DATASET, **config)
        return self.splits()


@pytest.fixture
def project(tmp_path):
    return CorpusProject(tmp_path / "project")
