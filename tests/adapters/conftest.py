import os

import pytest

from tests.adapters.driver import NO_TELEMETRY
from tests.adapters.server import ModelServer

os.environ.update(NO_TELEMETRY)


@pytest.fixture
def server():
    """Fails the test if it was sent a history that a provider would refuse."""
    with ModelServer() as server:
        yield server
    assert not server.faults
