"""Downloads that resume and are checked.

huggingface_hub's own accept wrong bytes of the right length, start again after `kill -9`, and
keep a copy in its cache.
"""

import hashlib
import io
import shutil
from pathlib import Path
from typing import BinaryIO

from tokenshard import console
from tokenshard.advice import remedies
from tokenshard.errors import InputError
from tokenshard.hub import client
from tokenshard.hub.repo import RemoteFile
from tokenshard.units import format_size

_BLOCK = 1 << 20
_LARGEST_REQUEST = 8 << 30  # The Hub's storage does not send over 50 GB in one response.
_LARGEST_READ = 256 << 20


class _Checksum:
    """Hashes a file's bytes as they arrive, and compares the result with the Hub's listing."""

    def __init__(self, file: RemoteFile) -> None:
        self._file = file
        self.size = 0
        self.sha256 = hashlib.sha256()
        self._blob = hashlib.sha1(b"blob %d\0" % file.size, usedforsecurity=False)

    def add(self, data: bytes) -> None:
        self.size += len(data)
        self.sha256.update(data)
        if self._file.blob_id:
            self._blob.update(data)

    def add_all(self, stream: BinaryIO, label: str, size: int) -> None:
        progress = console.Progress(label, size)
        while data := stream.read(_BLOCK):
            self.add(data)
            progress.advance(len(data))

    def fault(self) -> str | None:
        file = self._file
        for name, found, wanted in (
            ("size", self.size, file.size),
            ("SHA-256", self.sha256.hexdigest(), file.sha256),
            ("Git blob id", self._blob.hexdigest(), file.blob_id),
        ):
            if wanted is not None and found != wanted:
                return f"its {name} is {found}, but the Hub lists {wanted}"
        return None


class _Transfer:
    """Appends the rest of `file` to `out`. The checksum always covers exactly what `out` holds."""

    def __init__(self, file: RemoteFile, out: BinaryIO) -> None:
        self._file, self._out = file, out
        self.checksum = _Checksum(file)
        held = out.seek(0, io.SEEK_END)
        out.seek(0)
        self.checksum.add_all(out, f"Checking what has arrived of {file.path}", held)

    def restart(self) -> None:
        self._out.seek(0)
        self._out.truncate()
        self.checksum = _Checksum(self._file)

    def finish(self) -> None:
        while self.checksum.size < self._file.size:
            try:
                client.call(self._file, self._request, progress=lambda: self.checksum.size)
            except client.MissingCommitError:
                if (moved := self._file.at_latest_commit()) == self._file:
                    raise
                self._file = moved

    def _request(self) -> None:
        from huggingface_hub import constants, get_session, hf_raise_for_status
        from huggingface_hub.utils import httpx

        file, start = self._file, self.checksum.size
        stop = min(file.size, start + _LARGEST_REQUEST)
        url = file.repo.url(file.path)  # Asked anew each time: redirects to storage expire.
        headers = client.headers_for(url) | {"Accept-Encoding": "identity"}
        if (start, stop) != (0, file.size):
            headers["Range"] = f"bytes={start}-{stop - 1}"
        timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
        with get_session().stream("GET", url, headers=headers, timeout=timeout) as response:
            hf_raise_for_status(response)
            if response.status_code != 206:  # The server ignores ranges.
                self.restart()
            progress = console.Progress(
                f"Downloading {file.path}", file.size, done=self.checksum.size
            )
            for data in response.iter_bytes():
                self._out.write(data)
                self.checksum.add(data)
                progress.advance(len(data))
                if self.checksum.size > file.size:
                    return
        if self.checksum.size < stop:
            raise httpx.ReadError("the response was cut short", request=response.request)


def _fetch(file: RemoteFile, out: BinaryIO, sha256: str | None) -> str:
    """Finish the download into `out` and return its SHA-256. On a mismatch, empty it and raise."""
    transfer = _Transfer(file.with_hash(), out)
    resumed = transfer.checksum.size > 0
    transfer.finish()
    if resumed and transfer.checksum.fault():
        console.say(f"{file}: what an earlier run downloaded is wrong; starting again.")
        transfer.restart()
        transfer.finish()
    if fault := transfer.checksum.fault():
        transfer.restart()
        raise InputError(
            f"{file}: the download is damaged: {fault}.\n"
            "Run the same command again; if this repeats, check the proxy or mirror."
        )
    found = transfer.checksum.sha256.hexdigest()
    if sha256 not in (None, found):
        transfer.restart()
    require_hash(file, found, sha256)
    return found


def require_hash(file: RemoteFile, found: str | None, promised: str | None) -> None:
    """Raise if `file`'s SHA-256 and the one that a manifest promises are both known, and differ."""
    if found and promised and found != promised:
        raise InputError(
            f"{file}: its SHA-256 is {found}, but {promised} was expected.\n"
            "The repository disagrees with its manifest: name another revision, or tell its owner."
        )


def download(file: RemoteFile, to: Path, sha256: str | None = None) -> str:
    """Make `to` a copy of `file`, resuming from whatever it holds, and return its SHA-256.

    After a failure `to` may be incomplete, so give a staging name and rename it afterwards.
    """
    require_hash(file, file.sha256, sha256)
    to.parent.mkdir(parents=True, exist_ok=True)
    require_space(to.parent, file.size - (to.stat().st_size if to.exists() else 0))
    try:
        with to.open("a+b") as out:
            return _fetch(file, out, sha256)
    except BaseException as error:
        if isinstance(error, OSError) and error.filename is None:
            error.filename = str(to)
        if to.is_file() and not to.stat().st_size:
            to.unlink()
        raise


def read(file: RemoteFile) -> bytes:
    """Return the checked content of a small file, such as a manifest or a dataset card."""
    if file.size > _LARGEST_READ:
        raise InputError(
            f"{file}: at {format_size(file.size)}, this is too large to be the file meant.\n"
            "Check the repository and the path."
        )
    out = io.BytesIO()
    _fetch(file, out, None)
    return out.getvalue()


def sha256_if_same(file: RemoteFile, path: Path) -> str | None:
    """Return the SHA-256 of `path` if it has the size and hash of `file`, or else None."""
    if path.stat().st_size != file.size:
        return None
    checksum = _Checksum(file)
    with path.open("rb") as stream:
        checksum.add_all(stream, f"Checking {path}", file.size)
    return None if checksum.fault() else checksum.sha256.hexdigest()


def require_space(folder: Path, size: int) -> None:
    """Refuse to start on `size` more bytes in `folder`, which need not exist, if they won't fit."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    usage = shutil.disk_usage(existing)
    if usage.total and size > usage.free:  # Some network file systems report only zeros.
        raise InputError(
            f"{folder}: the download needs {format_size(size)} more, "
            f"and only {format_size(usage.free)} is free.\n"
            + remedies(
                "free some space", "ask for less", "set <data_dir> to a folder on a larger disk"
            )
        )
