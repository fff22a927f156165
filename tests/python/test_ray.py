"""Ray's actors as workers, on a real local cluster."""

from pathlib import Path

import pytest
from support import run_script

import headrace

PROGRAM = Path(__file__).with_name("programs") / "with_ray.py"


@pytest.mark.timeout(420)
def test_actors_keep_the_loaders_promises(tmp_path_factory, root, monkeypatch):
    for name in ("USAGE_STATS_ENABLED", "ENABLE_WINDOWS_OR_OSX_CLUSTER"):  # the latter: loopback
        monkeypatch.setenv(f"RAY_{name}", "0")
    for name, value in (("initial_delay_ms", 0), ("period_ms", 500), ("failure_threshold", 4)):
        monkeypatch.setenv(f"RAY_health_check_{name}", str(value))  # to miss a node sooner
    run_script(tmp_path_factory.mktemp("ray"), PROGRAM.read_text(), root, seconds=400)


def test_what_cannot_have_actors_says_so():
    with pytest.raises(ValueError, match="count of remote workers"):
        headrace.ray.Workers(0)
    with pytest.raises(ValueError, match="num_cores"):
        headrace.ray.Workers(1, num_cores=2)
    with pytest.raises(ValueError, match="remote should be"):
        headrace.DataLoader([1], remote=2)
    with pytest.raises(ValueError, match="cannot have remote workers: num_workers=0"):
        iter(headrace.DataLoader([1], remote=headrace.ray.Workers(1)))
