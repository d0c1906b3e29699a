"""Requests through huggingface_hub's session: when to try again, and what to tell the user.

That library supplies the endpoint, token, proxies and offline mode. Its own retries cover only some
calls and end after 23 s, so all calls are retried here.
"""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

from tokenshard import console
from tokenshard.errors import InputError

if TYPE_CHECKING:
    from huggingface_hub.errors import HfHubHTTPError
    from huggingface_hub.utils import httpx

T = TypeVar("T")

_SHORT = (1, 2, 4, 8, 8)
_OUTAGE = (*_SHORT, 15, *[30] * 19)
_QUOTA = (*_OUTAGE, *[300] * 12)
"""The seconds to pause before each new try: 23 s, 10 minutes, and over an hour in all."""
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_LOG_IN = "run `hf auth login` or set HF_TOKEN"
_AGAIN = "run the same command again; transfers resume."


class UnreachableError(InputError):
    """A failure that may pass. The caller may try again, or fall back on a cached copy."""

    def __init__(self, message: str, pauses: Sequence[int] = _OUTAGE) -> None:
        super().__init__(message)
        self.pauses = pauses


class MissingCommitError(InputError):
    """The repository does not have a commit that was asked for by its hash."""


def endpoint() -> str:
    from huggingface_hub import constants

    return constants.ENDPOINT


def _is_hub(url: object) -> bool:
    return urlsplit(str(url))[:2] == urlsplit(endpoint())[:2]


def _host(url: object) -> str:
    return f"the Hub at {endpoint()}" if _is_hub(url) else f"the host {urlsplit(str(url)).netloc}"


def headers_for(url: str) -> dict[str, str]:
    """Return the request headers for `url`, with the token only if `url` is on the Hub.

    The HTTP session drops the token when it is redirected to another host.
    """
    from huggingface_hub.utils import build_hf_headers

    return build_hf_headers(library_name="tokenshard", token=None if _is_hub(url) else False)


def get(url: str, timeout: float | None = None) -> "httpx.Response":
    """Request `url`. Without a `timeout`, only connecting has a time limit."""
    from huggingface_hub import constants, get_session, hf_raise_for_status
    from huggingface_hub.utils import httpx

    limits = httpx.Timeout(timeout, connect=constants.HF_HUB_ETAG_TIMEOUT)
    response = get_session().get(url, headers=headers_for(url), timeout=limits)
    hf_raise_for_status(response)
    return response


def retried(request: Callable[[], T], progress: Callable[[], int] = int) -> T:
    """Return the result of `request`, trying again after each pause of its `UnreachableError`.

    Failures are counted afresh whenever `progress()` has risen.
    """
    failures, best = 0, progress()
    while True:
        try:
            return request()
        except UnreachableError as error:
            if progress() > best:
                failures, best = 0, progress()
            if failures >= len(error.pauses):
                error.pauses = ()  # So that an enclosing call does not wait again.
                raise
            pause = error.pauses[failures]
            console.say(f"{str(error).splitlines()[0]} Trying again in {pause} s.")
        time.sleep(pause)
        failures += 1


def call(
    subject: object,
    request: Callable[[], T],
    progress: Callable[[], int] = int,
    *,
    first_contact: bool = False,
) -> T:
    """Return the result of a request to the Hub, waiting out an outage.

    A first contact is given up within seconds, since the machine is most likely offline.
    """

    def attempt() -> T:
        with explained(subject, first_contact):
            return request()

    return retried(attempt, progress)


@contextmanager
def explained(subject: object, first_contact: bool = False) -> Iterator[None]:
    """Turn the library's failures into messages about `subject`."""
    from huggingface_hub import errors
    from huggingface_hub.utils import httpx

    try:
        yield
    except errors.OfflineModeIsEnabled as error:
        raise UnreachableError(
            f"{subject}: this needs the Hub, and HF_HUB_OFFLINE is set.\n"
            "Unset it, on a machine that is online; what has been downloaded then works offline.",
            pauses=(),
        ) from error
    except errors.HfHubHTTPError as error:
        raise _refusal(subject, error, first_contact) from error
    except (httpx.InvalidURL, httpx.UnsupportedProtocol) as error:
        message = f"{subject}: cannot reach the Hub at {endpoint()} ({error}).\nCheck HF_ENDPOINT."
        raise UnreachableError(message, pauses=()) from error
    except httpx.RequestError as error:
        brief = () if isinstance(error, httpx.ConnectTimeout) else _SHORT[:1]
        raise UnreachableError(
            f"{subject}: cannot reach {_host(error.request.url)} "
            f"({str(error) or type(error).__name__}).\n"
            f"Check the network, the proxy and HF_ENDPOINT, and {_AGAIN}",
            brief if first_contact else _OUTAGE,
        ) from error
    except errors.HFValidationError as error:
        raise InputError(f"{subject}: {error}\nCorrect the name.") from error


def _refusal(subject: object, error: "HfHubHTTPError", first_contact: bool) -> InputError:
    from huggingface_hub import errors

    response, kind = error.response, InputError
    status, words = response.status_code, " ".join((error.server_message or "").split())
    cause = f"{_host(response.url)} answered {status}" + (f": {words.rstrip('.')}" * bool(words))
    # Storage refuses an address that has expired, and the Hub gives a new one on the next try.
    expired = status == 403 and not _is_hub(response.url)
    if status in _PASSING_STATUSES or expired:
        pauses = _SHORT if first_contact or expired else _QUOTA if status == 429 else _OUTAGE
        if asked := _requested_pause(response):
            pauses = (asked,) * len(pauses)
        anonymous = status == 429 and "Authorization" not in response.request.headers
        higher = f" For a higher rate limit, {_LOG_IN}." if anonymous else ""
        return UnreachableError(f"{subject}: {cause}.\nLater, {_AGAIN}{higher}", pauses)
    if isinstance(error, errors.GatedRepoError):
        cause = "the repository is gated"
        remedy = f"Accept its terms on its page at {endpoint()}, then {_LOG_IN}."
    elif isinstance(error, errors.RepositoryNotFoundError):
        cause = "no such repository, or it is private"
        remedy = f"Check the name; for a private repository, or to publish, {_LOG_IN}."
    elif isinstance(error, errors.RevisionNotFoundError):
        cause, remedy = "no such revision", "Name a branch, tag or commit of the repository."
        if re.search("/[0-9a-f]{40}(/|$)", response.url.path):
            kind, cause = MissingCommitError, "the repository does not have this commit"
            remedy = (
                "Its owner may have squashed or rewritten its history. "
                "Name a commit that it has now as the revision."
            )
    elif isinstance(error, errors.EntryNotFoundError):
        cause, remedy = "no such file", "Check the path and the revision."
    elif status == 401 or (status == 403 and (not words or "token" in words.lower())):
        remedy = f"With a valid token that allows this, {_LOG_IN}."
    elif words or status == 402:
        remedy = f"Settle that with the Hub, and {_AGAIN}"
    else:
        remedy = "Check the name and HF_ENDPOINT."
    return kind(f"{subject}: {cause}.\n{remedy}")


def _requested_pause(response: "httpx.Response") -> int | None:
    from huggingface_hub.utils import parse_ratelimit_headers

    limit = parse_ratelimit_headers(response.headers)
    if response.status_code == 429 and limit is not None and limit.remaining == 0:
        return limit.reset_in_seconds + 1
    after = response.headers.get("Retry-After", "").strip()
    return int(after) + 1 if after.isdecimal() else None
