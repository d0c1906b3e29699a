import hashlib

import pytest
import tiktoken.load
from support.bytelevel import openai_ranks


@pytest.fixture(autouse=True)
def tiktoken_cache(monkeypatch, tmp_path):
    """An empty cache, and a host that cannot be reached. Call it to put an encoding there."""

    def unreachable(url):
        raise ConnectionError(url)

    def seed(name):
        url = f"https://openaipublic.blob.core.windows.net/encodings/{name}_base.tiktoken"
        (folder / hashlib.sha1(url.encode()).hexdigest()).write_bytes(openai_ranks(name))

    folder = tmp_path / "tiktoken"
    folder.mkdir()
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(folder))
    monkeypatch.setattr(tiktoken.load, "read_file", unreachable)
    return seed
