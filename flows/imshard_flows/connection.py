"""This process's connection to a Prefect server."""

from collections.abc import Iterator
from contextlib import contextmanager

from httpx import HTTPError
from prefect import get_client
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, get_current_settings, temporary_settings

from imshard.errors import RunError


def is_configured() -> bool:
    return bool(get_current_settings().api.url)


@contextmanager
def connected_to(address: str, password: str) -> Iterator[None]:
    with temporary_settings({PREFECT_API_URL: f"{address}/api", PREFECT_API_AUTH_STRING: password}):
        try:
            yield
        finally:
            for worker in (APILogWorker, EventsWorker):
                worker.drain_all(timeout=2)


@contextmanager
def failures_explained() -> Iterator[None]:
    try:
        yield
    except HTTPError as error:
        raise RunError(
            f"Prefect's server failed: {error}. `imshard status` shows whether the run was published."
        ) from None


def require_server(remedy: str) -> None:
    """Raise a one-line error unless the server that flows would use answers, and accepts the credentials."""
    with get_client(sync_client=True) as client:
        try:
            if problem := client.api_healthcheck():
                raise RunError(f"Cannot reach Prefect at {client.api_url}: {problem}. {remedy}")
            client.read_flows(limit=1)  # Anyone may ask after its health.
        except HTTPError as error:
            reason = str(error).splitlines()[0]
            raise RunError(f"Prefect refused: {reason}. Check PREFECT_API_AUTH_STRING or PREFECT_API_KEY.") from None
