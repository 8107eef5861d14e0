from contextvars import copy_context

import pytest
from prefect import get_client
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

from imshard_flows.embedded import prefect_server


@pytest.fixture(scope="session")
def server():
    """One Prefect server for all. It starts in a copy of the context, so that no other test has it configured."""
    context, manager = copy_context(), prefect_server(lambda: None)
    yield context.run(manager.__enter__)
    context.run(manager.__exit__, None, None, None)


@pytest.fixture
def api(server):
    """A client of that server, which the test's flows also use."""
    settings = {PREFECT_API_URL: f"{server.address}/api", PREFECT_API_AUTH_STRING: server.password}
    with temporary_settings(settings), get_client(sync_client=True) as client:
        yield client
