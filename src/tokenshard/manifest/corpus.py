"""What a manifest says of the documents from which a dataset was made."""

from typing import Any, Self

from tokenshard.engine.storage import Json
from tokenshard.manifest.fields import Count, Model, Name


class ReadFile(Model):
    """A file of documents that the build read."""

    name: str
    sha256: Name


class FileListing(Model):
    """The number of a remote corpus's files, and a hash of their names and versions."""

    files: Count
    fingerprint: Name


class DocumentsMeta(Model):
    remote_repo_id: Name | None = None
    remote_root: Name | None = None
    commit: Name | None = None
    num_docs: Count | None = None
    docs_sha256: Name | None = None
    source_manifest: Any = None
    source_sidecar: Json | None = None
    docs_skipped: Count = 0
    docs_tokenizer_sha256: Name | None = None
    files: list[ReadFile] = []
    val_files: list[ReadFile] = []
    """The files from which validation comes, if those are not among `files`."""
    listing: FileListing | None = None

    def differs_from(self, other: Self) -> bool:
        """Say whether these are known to be different corpora.

        A capped build from remote files reads only some of them, and so has no hash of the whole.
        """
        if self.docs_sha256 and other.docs_sha256:
            return self.docs_sha256 != other.docs_sha256
        if self.listing and other.listing:
            return self.listing != other.listing
        whole, part = (self, other) if self.docs_sha256 else (other, self)
        if not (whole.docs_sha256 and part.listing):
            return False
        read, every = ({file.sha256 for file in each.files} for each in (part, whole))
        return len(whole.files) != part.listing.files or not read <= every


class CorpusKeys(Model):
    """parameter-golf's description of the documents from which the datasets were made."""

    version: Any = None
    num_docs: Count | None = None
    num_val_docs: Count | None = None
    shuffle_seed: Any = None
    shard_size: Count | None = None
    append_eos: bool | None = None
    docs_jsonl: str | None = None
    docs_meta: DocumentsMeta | None = None

    @property
    def meta(self) -> DocumentsMeta:
        return self.docs_meta or DocumentsMeta()
