"""Amazon S3 and Google Cloud Storage, through fsspec, with its usual credentials."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from tokenshard import console, hub
from tokenshard.documents import names
from tokenshard.errors import InputError

SCHEMES = ("s3", "gs")
_CHUNK = 32 * 2**20


@contextmanager
def _explained(location: str) -> Iterator[None]:
    """Turn any backend's exception into a message for the user. They share no base class."""
    scheme = location.partition("://")[0]
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"{location}: reading {scheme}:// needs a package that is not installed.\n"
            f"Run `pip install 'tokenshard[{scheme}]'`."
        ) from error
    except FileNotFoundError as error:
        raise InputError(f"{location}: no such bucket or file.\nCheck the path.") from error
    except PermissionError as error:
        raise InputError(
            f"{location}: access denied ({error}).\nCheck your credentials. A public or "
            "requester-pays bucket needs a setting: see docs/documents.md."
        ) from error
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise hub.UnreachableError(
            f"{location}: {error or type(error).__name__}.\n"
            "Check the network and your credentials, and run the same command again."
        ) from error


def _file_system(location: str) -> Any:
    import fsspec

    return fsspec.filesystem(location.partition("://")[0], use_listings_cache=False)


def _version(info: dict[str, Any]) -> str:
    """Return a hash of the content or, for an object of Google's that has none, its generation."""
    return str(info.get("ETag") or info.get("md5Hash") or info.get("generation") or "").strip('"')


def _named_object(location: str) -> dict[str, Any]:
    """Describe the object at `location`, if it is one. This needs no right to list its bucket."""
    path = location.partition("://")[2]
    with suppress(FileNotFoundError, PermissionError):
        if not names.is_glob(path) and not path.endswith("/"):
            info = _file_system(location).info(path)
            return {path: info} if info["type"] == "file" and info["size"] else {}
    return {}


def listing(location: str) -> tuple[str, dict[str, tuple[int, str]]]:
    """List the files at `location`.

    Return the URL of their folder, and each file's size and version by its name in that folder.
    """
    scheme, _, path = location.rstrip("/").partition("://")
    folder = names.literal_folder(path)
    with _explained(location):
        found = _named_object(location) or _file_system(location).find(folder, detail=True)
    files = {name: info for name, info in found.items() if not name.endswith("/")}
    if folder in files:
        folder = folder.rpartition("/")[0]
    return f"{scheme}://{folder}", {
        name.removeprefix(f"{folder}/"): (files[name]["size"], _version(files[name]))
        for name in names.matching(files, path)
    }


def download(url: str, size: int, version: str, to: Path) -> None:
    """Download this version of a file to `to`, resuming after the bytes that are already there."""

    def check_version() -> None:
        with _explained(url):
            info = _file_system(url).info(url)
        if (info["size"], _version(info)) != (size, version):
            to.unlink(missing_ok=True)
            raise InputError(
                f"{url}: the file has changed since it was listed.\n"
                "Let whatever writes to it finish, and build in a new data folder."
            )

    def read(start: int, stop: int) -> bytes:
        with _explained(url):
            data: bytes = _file_system(url).cat_file(url, start=start, end=stop)
            if len(data) != stop - start:
                raise OSError("the server sent the wrong number of bytes")
        return data

    hub.retried(check_version)
    with to.open("ab") as out:
        hub.require_space(to.parent, size - out.tell())
        progress = console.Progress(f"Downloading {url}", size, done=out.tell())
        for start in range(out.tell(), size, _CHUNK):
            progress.advance(
                out.write(hub.retried(partial(read, start, min(start + _CHUNK, size))))
            )
    hub.retried(check_version)
