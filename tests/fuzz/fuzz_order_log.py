"""The reader of order logs: a file is either sound or refused with a ValueError."""

import contextlib
import os
import sys

import atheris

from headrace._epoch.order_log import Reader

FILE = os.memfd_create("log")
PATH = f"/proc/self/fd/{FILE}"


def read(data):
    os.ftruncate(FILE, os.pwrite(FILE, data, 0))
    with contextlib.suppress(ValueError):
        for batch in Reader(PATH).batches("e"):
            assert len(batch.keys) == len(batch.positions)
            assert all(0 <= number < 2**63 for number in (batch.number, *batch.positions))


module = vars(sys.modules[Reader.__module__])
for function in (module["_parse"], module["_is_batch"], Reader.__init__, Reader._add):
    atheris.instrument_func(function)
atheris.Setup(sys.argv, read)
atheris.Fuzz()
