"""Real daemons for the tests, and a job that speaks the protocol by hand."""

import contextlib
import multiprocessing
import os
import re
import socket
import struct
import subprocess
import sys
import sysconfig
import tempfile
import types
from pathlib import Path

import psutil
from support import eventually

import headrace
from headrace import _cli, _core

SCRIPTS = Path(sysconfig.get_path("scripts"))
TOKEN = "a secret of the tests, 0123456789"
HELLO, STATUS, EPOCH, CREDIT = range(1, 5)
WELCOME, REPORT, BEGUN, BATCH, PULSE, REFUSAL = range(101, 107)


def _serve(make, arguments, log):
    sys.stderr = open(log, "a", buffering=1)  # noqa: SIM115
    os.dup2(sys.stderr.fileno(), 2)
    sys.modules["served"] = types.SimpleNamespace(data=make)
    sys.exit(_cli.main(["serve", "served:data", *map(str, arguments)]))


class Daemon:
    """`headrace serve` for a function, forked to save the imports; or else any command."""

    def __init__(self, source, arguments, folder):
        self.source, self.arguments = source, arguments
        self.log = Path(tempfile.mkdtemp(dir=folder), "log")
        self.start()

    def start(self):
        self.log.write_text("")
        if callable(self.source):
            arguments = (self.source, self.arguments, self.log)
            self._child = multiprocessing.get_context("fork").Process(target=_serve, args=arguments)
            self._child.start()
        else:
            with self.log.open("a") as log:
                self._child = subprocess.Popen(self.source, stderr=log, cwd=self.log.parents[1])
        self.process = psutil.Process(self._child.pid)

    @property
    def code(self):
        return self._child.exitcode if callable(self.source) else self._child.poll()

    def wait(self):
        eventually(lambda: self.code is not None)
        return self.code

    def urls(self, count=1):
        def found():
            assert self.code is None, self.log.read_text()
            return re.findall(r"listening on (.*)\n", self.log.read_text())

        eventually(lambda: len(found()) >= count)
        return found()

    @property
    def url(self):
        return self.urls()[0]

    def status(self):
        return _core.ask_status(self.url.encode(), None, None)

    def made(self):
        return sum(dataset["made"] for dataset in self.status()["datasets"])

    def stop(self, signal=15):
        if self.code is None:
            self.process.send_signal(signal)
        return self.wait()


class Daemons:
    def __init__(self, stack):
        self._stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # a short path
        self.ipc = f"ipc://{self.folder}/socket"

    def run(self, source, *arguments):
        daemon = Daemon(source, arguments, self.folder)
        self._stack.callback(daemon.stop)
        return daemon

    def serve(self, make, *arguments, listen=None):
        return self.run(make, "--listen", listen or self.ipc, *arguments)

    def headraced(self, text):
        (self.folder / "config.yaml").write_text(text)
        return self.run([SCRIPTS / "headraced", self.folder / "config.yaml"])

    def connect(self, url=None, **options):
        return self._stack.enter_context(headrace.connect(url or self.ipc, **options))


@contextlib.contextmanager
def open_daemons():
    with contextlib.ExitStack() as stack:
        yield Daemons(stack)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def frame(kind, body=b"", version=1, size=None):
    return struct.pack("<4sHHQ", b"HDRC", version, kind, len(body) if size is None else size) + body


def hello(rank=0, ranks=1, batch_size=0, token=b"", dataset=b"", name=b"by hand"):
    fields = (1, rank, ranks, batch_size, 0, token, dataset, name)
    return frame(HELLO, struct.pack("<5Q256s64s64s", *fields))


def words(kind, *numbers):
    return frame(kind, struct.pack(f"<{len(numbers)}Q", *numbers))


def dial(url):
    scheme, _, place = url.partition("://")
    if scheme != "ipc":
        return socket.create_connection(place.rsplit(":", 1), 30)
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(30)
    connection.connect(place)
    return connection


def frames(connection):
    """Each one's type and body, until the other end hangs up."""
    with connection.makefile("rb") as file, contextlib.suppress(ConnectionResetError):
        while len(head := file.read(16)) == 16:
            _, _, kind, size = struct.unpack("<4sHHQ", head)
            yield kind, file.read(size)
