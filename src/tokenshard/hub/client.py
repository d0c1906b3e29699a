"""Requests through huggingface_hub's session: when to try again, and what to tell the user.

That library supplies the endpoint, token, proxies, time-outs and offline mode. Its own retries
cover only some calls and take 23 s to report a dead network, so all calls are retried here.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

from tokenshard import console
from tokenshard.errors import InputError

if TYPE_CHECKING:
    from huggingface_hub.errors import HfHubHTTPError
    from huggingface_hub.utils import httpx

T = TypeVar("T")

PAUSES = (1, 2, 4, 8, 8)  # Seconds; these and the statuses are huggingface_hub's.
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_LOG_IN = "run `hf auth login` or set HF_TOKEN"


class UnreachableError(InputError):
    """The Hub could not be reached, so the caller may fall back on a cached copy."""


def endpoint() -> str:
    from huggingface_hub import constants

    return constants.ENDPOINT


def headers_for(url: str) -> dict[str, str]:
    """Return the request headers for `url`, with the token only if `url` is on the Hub.

    The HTTP session drops the token when it is redirected to another host.
    """
    from huggingface_hub.utils import build_hf_headers

    is_hub = urlsplit(url)[:2] == urlsplit(endpoint())[:2]
    return build_hf_headers(library_name="tokenshard", token=None if is_hub else False)


def get(url: str) -> "httpx.Response":
    from huggingface_hub import constants, get_session, hf_raise_for_status

    timeout = constants.HF_HUB_ETAG_TIMEOUT
    response = get_session().get(url, headers=headers_for(url), timeout=timeout)
    hf_raise_for_status(response)
    return response


def call(subject: object, request: Callable[[], T], progress: Callable[[], int] = int) -> T:
    """Return the result of `request`, retrying while the Hub is busy or the connection drops.

    Failures are counted afresh whenever `progress()` has risen. A Hub that cannot be reached
    before any progress is reported at once: the machine is most likely offline.
    """
    from huggingface_hub.errors import HfHubHTTPError
    from huggingface_hub.utils import httpx

    failures = 0
    start = best = progress()
    with explained(subject):
        while True:
            try:
                return request()
            except (httpx.TransportError, HfHubHTTPError) as error:
                if progress() > best:
                    failures, best = 0, progress()
                if failures == len(PAUSES):
                    raise
                pause = PAUSES[failures]
                if isinstance(error, HfHubHTTPError):
                    if error.response.status_code not in _PASSING_STATUSES:
                        raise
                    cause = f"the Hub answered {error.response.status_code}"
                    pause = _requested_pause(error.response) or pause
                elif failures >= _allowed_failures(error) and best == start:
                    raise
                else:
                    cause = "the connection failed"
                console.say(f"{subject}: {cause}; trying again in {pause} s")
                time.sleep(pause)
                failures += 1


def _allowed_failures(error: Exception) -> int:
    from huggingface_hub.utils import httpx

    if isinstance(error, httpx.ConnectTimeout | httpx.UnsupportedProtocol):
        return 0
    return 1 if isinstance(error, httpx.ConnectError | httpx.ProxyError) else 2


def _requested_pause(response: "httpx.Response") -> int | None:
    from huggingface_hub.utils import parse_ratelimit_headers

    limit = parse_ratelimit_headers(response.headers)
    if response.status_code == 429 and limit is not None and limit.remaining == 0:
        return limit.reset_in_seconds + 1
    after = response.headers.get("Retry-After", "").strip()
    return int(after) + 1 if after.isdecimal() else None


@contextmanager
def explained(subject: object) -> Iterator[None]:
    """Turn the library's failures into messages about `subject`."""
    from huggingface_hub import errors
    from huggingface_hub.utils import httpx

    try:
        yield
    except errors.OfflineModeIsEnabled as error:
        raise UnreachableError(
            f"{subject}: this needs the Hub, and HF_HUB_OFFLINE is set.\n"
            "Unset it, on a machine that is online; what has been downloaded then works offline."
        ) from error
    except errors.HfHubHTTPError as error:
        raise _refusal(subject, error) from error
    except (httpx.RequestError, httpx.InvalidURL) as error:
        raise UnreachableError(
            f"{subject}: cannot reach the Hub at {endpoint()} ({error or type(error).__name__}).\n"
            "Check the network, the proxy and HF_ENDPOINT, and run the same command again; "
            "downloads resume."
        ) from error
    except errors.HFValidationError as error:
        raise InputError(f"{subject}: {error}\nCorrect the name.") from error


def _refusal(subject: object, error: "HfHubHTTPError") -> InputError:
    from huggingface_hub import errors

    status = error.response.status_code
    said = f"{status}: {error.server_message}" if error.server_message else status
    if status in _PASSING_STATUSES:
        return UnreachableError(
            f"{subject}: the Hub keeps answering {said}.\n"
            "Run the same command again later; downloads resume."
            + (f" For a higher rate limit, {_LOG_IN}." if status == 429 else "")
        )
    if isinstance(error, errors.GatedRepoError):
        cause = "the repository is gated"
        remedy = f"Accept its terms on its page at {endpoint()}, then {_LOG_IN}."
    elif isinstance(error, errors.RepositoryNotFoundError):
        cause = "no such repository, or it is private"
        remedy = f"Check the name; for a private repository, or to publish, {_LOG_IN}."
    elif isinstance(error, errors.RevisionNotFoundError):
        cause, remedy = "no such revision", "Name a branch, tag or commit of the repository."
    elif isinstance(error, errors.EntryNotFoundError):
        cause, remedy = "no such file", "Check the path and the revision."
    elif status in (401, 403):
        cause = f"the Hub refused access ({said})"
        remedy = f"With a valid token that allows this, {_LOG_IN}."
    else:
        cause, remedy = f"the Hub answered {said}", "Check the name and HF_ENDPOINT."
    return InputError(f"{subject}: {cause}.\n{remedy}")
