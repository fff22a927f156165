import gc
import logging
import multiprocessing
import os
import types
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import cloudpickle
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
# The tests that ask for `start_method` also run under forkserver, the default from Python 3.14 on.
multiprocessing.set_start_method("fork", force=True)
multiprocessing.set_forkserver_preload(
    ["headrace", "hypothesis.strategies", "psutil", "pytest", "torchvision", "cloudpickle"]
)
# conda's builds of Python lack it.
vars(os).pop("memfd_create", None)


def with_local_code(_, value):
    is_local = isinstance(value, types.FunctionType | type) and "<" in value.__qualname__
    return (cloudpickle.loads, (cloudpickle.dumps(value),)) if is_local else NotImplemented


def pytest_generate_tests(metafunc):
    if "start_method" in metafunc.fixturenames:
        is_bound = metafunc.definition.get_closest_marker("forked_only")
        methods = ["fork"] if is_bound else ["fork", "forkserver"]
        metafunc.parametrize("start_method", methods, indirect=True)


@pytest.fixture
def start_method(request, monkeypatch):
    """The tests' datasets hold closures, which only this process learns to pickle."""
    multiprocessing.set_start_method(request.param, force=True)
    if request.param != "fork":
        monkeypatch.setattr(ForkingPickler, "reducer_override", with_local_code, raising=False)
    yield request.param
    multiprocessing.set_start_method("fork", force=True)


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
