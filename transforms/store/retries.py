"""Wait out a remote store's transient faults. The stores' own libraries give up within seconds."""

import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

import tenacity

from ...schemas.errors import RunError, first_line
from .urls import display, is_local, redact

logger = logging.getLogger("corpusppl")

PATIENCE_SECONDS = 300.0
LONGEST_WAIT_SECONDS = 20.0

# Errors are told by their class's name, since each store's library is optional and slow to import.
TRANSIENT_ERRORS = {
    *("ConnectionError", "TimeoutError", "gaierror", "IncompleteRead"),  # Python, and namesakes in other libraries
    *("HTTPClientError", "IncompleteReadError", "ResponseParserError"),  # botocore
    *("ClientConnectionError", "ClientPayloadError"),  # aiohttp
    *("Timeout", "ChunkedEncodingError"),  # requests
    *("TimeoutException", "NetworkError", "RemoteProtocolError"),  # httpx, which the Hugging Face hub uses
    *("ServiceRequestError", "ServiceResponseError"),  # Azure
}
# These are permanent, even where they derive from a transient error or were caused by one.
PERMANENT_ERRORS = {
    *("NoCredentialsError", "DefaultCredentialsError", "ClientAuthenticationError"),
    *("SSLCertVerificationError", "ClientConnectorCertificateError"),
}
# S3 sends some of these with status 400, or even 200.
TRANSIENT_S3_CODES = {"InternalError", "RequestTimeout", "ServiceUnavailable", "SlowDown", "Throttling"}

_announced_at = -math.inf
_pool_abandoned: ContextVar[threading.Event] = ContextVar("pool_abandoned")


class OutageError(RunError):
    """A store kept failing for as long as the job was willing to wait."""


class RequestPool(ThreadPoolExecutor):
    """Threads for requests. Python waits for them when it exits, so they must not outlast their use in an outage."""

    def __init__(self, threads: int) -> None:
        self._abandoned = threading.Event()
        super().__init__(threads, initializer=_pool_abandoned.set, initargs=(self._abandoned,))

    def abandon(self) -> None:
        """Drop the requests that have not begun, and stop retrying the others."""
        self.shutdown(wait=False, cancel_futures=True)
        self._abandoned.set()


def retried[Result](url: str, request: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
    """Make a request to the store of `url`, and repeat it after each transient error. It must be idempotent."""
    if is_local(url):
        return request(*args, **kwargs)
    abandoned = _pool_abandoned.get(threading.Event())
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: is_transient(error) and not abandoned.is_set()),
        sleep=tenacity.sleep_using_event(abandoned),
        wait=tenacity.wait_random_exponential(multiplier=0.25, max=LONGEST_WAIT_SECONDS),
        stop=tenacity.stop_after_delay(PATIENCE_SECONDS),
        before_sleep=lambda state: _announce(url, state.outcome),
    )
    try:
        return retrying(request, *args, **kwargs)
    except tenacity.RetryError as error:
        raise OutageError(
            f"{display(url)} still fails after {PATIENCE_SECONDS:g} seconds: {_fault(error.last_attempt)}; "
            "run the command again once the store is back"
        ) from None


def is_transient(error: BaseException) -> bool:
    """Whether the same request may succeed later."""
    causes = [error]
    while (cause := causes[-1].__cause__) is not None and cause not in causes:
        causes.append(cause)
    kinds = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    if kinds & PERMANENT_ERRORS:
        return False
    return bool(kinds & TRANSIENT_ERRORS) or any(map(_has_transient_status, causes))


def _has_transient_status(error: BaseException) -> bool:
    statuses = [getattr(error, name, None) for name in ("status", "status_code")]  # aiohttp, Azure
    if type(error).__name__ == "HttpError":  # gcsfs
        statuses.append(getattr(error, "code", None))
    if isinstance(response := getattr(error, "response", None), dict):  # botocore
        if response.get("Error", {}).get("Code") in TRANSIENT_S3_CODES:
            return True
        statuses.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    elif type(error).__module__.startswith("huggingface_hub"):
        statuses.append(getattr(response, "status_code", None))
    # 501 means that the store lacks the feature.
    return any(isinstance(status, int) and (status in (408, 429, 500) or status > 501) for status in statuses)


def _announce(url: str, attempt: Any) -> None:
    """One outage hits many requests at once, and needs only one line."""
    global _announced_at
    if time.monotonic() - _announced_at > PATIENCE_SECONDS:
        _announced_at = time.monotonic()
        logger.warning(
            "%s is failing (%s). Retrying for up to %g seconds.", display(url), _fault(attempt), PATIENCE_SECONDS
        )


def _fault(attempt: Any) -> str:
    return redact(first_line(attempt.exception()))
