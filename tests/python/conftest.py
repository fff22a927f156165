import gc
import logging
import multiprocessing
import os
from pathlib import Path

import pytest
from daemons import open_daemons
from hypothesis import HealthCheck, settings
from images import noise
from support import eventually, workers

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# From Python 3.14 on it is not the default, and the tests' datasets hold closures.
multiprocessing.set_start_method("fork", force=True)
# conda's builds of Python lack it.
vars(os).pop("memfd_create", None)


@pytest.fixture(scope="session")
def real_data():
    root = os.environ.get("HEADRACE_DATA")
    if not root or not Path(root).is_dir():
        pytest.skip("HEADRACE_DATA does not name the folder of real data")
    return Path(root)


@pytest.fixture(autouse=True)
def no_worker_is_left():
    yield
    if workers():
        gc.collect()
    eventually(lambda: not workers(), 5)


@pytest.fixture(autouse=True)
def usual_logging():
    """The benchmark turns it down."""
    yield
    logging.getLogger("headrace").setLevel(logging.NOTSET)


@pytest.fixture
def root(tmp_path):
    """Two classes with three images each."""
    for index in range(6):
        folder = tmp_path / "ab"[index // 3]
        folder.mkdir(exist_ok=True)
        name = f"{index}.{'png' if index % 2 else 'jpg'}"
        noise(40 + 31 * index, 150 - 23 * index, index).save(folder / name)
    return tmp_path


@pytest.fixture
def daemons(monkeypatch):
    monkeypatch.delenv("HEADRACE_TOKEN", raising=False)
    with open_daemons() as started:
        yield started
