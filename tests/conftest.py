import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_cache_folder(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def data():
    """The folder of public corpora and sample logs."""
    folder = os.environ.get("STOPWISE_DATA")
    if not folder:
        pytest.skip("STOPWISE_DATA does not name the folder of public corpora and sample logs")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def stopwise_command():
    """Runs the real command in a subprocess."""

    def run(*words, **options):
        command = [sys.executable, "-m", "stopwise", *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, check=False, **options)

    return run
