"""The reader of cost profiles, and all that is then done with one."""

import contextlib
import json
import math
import os
import sys

import atheris

from headrace import _core
from headrace._runtime import cost_file

FILE = os.memfd_create("profile")


def with_checksum(data):
    line, _, body = data.partition(b"\n")
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        header = json.loads(line)
        header = {**header, "checksum": cost_file._checksum(header, body)}
        return json.dumps(header).encode() + b"\n" + body
    return data


def read(data):
    os.ftruncate(FILE, os.pwrite(FILE, with_checksum(data), 0))
    try:
        costs = cost_file.read(f"/proc/self/fd/{FILE}")
    except ValueError:
        return
    history = _core.History(3)
    history.restore(costs.keys.tobytes(), costs.states.tobytes())
    assert math.isfinite(history.totals().mean_cost)
    assert cost_file.encode(cost_file._merge(costs, None, costs))
    assert all(map(math.isfinite, memoryview(_core.decode_costs(costs.states.tobytes())).cast("d")))


atheris.instrument_func(cost_file.read)
atheris.Setup(sys.argv, read)
atheris.Fuzz()
